/* Signals, turned into commands for the control thread. */
#pragma once

#include "linkd/base/clock.h"

enum command {
    COMMAND_STOP = 1 << 0,
    COMMAND_RELOAD = 1 << 1,
    COMMAND_REOPEN_LOG = 1 << 2,
    COMMAND_REAP = 1 << 3,
    COMMAND_UPGRADE = 1 << 4,
};

/* From here on no signal of ours is lost or fatal, but for a second TERM or INT. */
void signals_catch(void);

/* Readable while there are commands to take. */
int signals_descriptor(void);
unsigned signals_take_commands(void);

/* Those that have yet to be taken, and a stop that has ever come. */
unsigned signals_peek_commands(void);

/* Ends the process with 1 if it is still there after `delay`, whatever its threads are stuck in.
 * Each call replaces the last, and NEVER calls it off. */
void signals_set_kill_timer(nanos delay);
