/* `linkd size`: works out a pool from a rate and the times that a request takes. */
#pragma once

/* `argv[0]` is "size". Returns an exit code. */
int size_command(int argc, char **argv);
