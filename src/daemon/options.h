/* The command line. */
#pragma once

#include "linkd/base/core.h"

#include <stdio.h>

enum action { ACTION_RUN, ACTION_TEST, ACTION_PRINT, ACTION_VERSION, ACTION_HELP };

/* What was not given is NULL. */
struct options {
    enum action action;
    const char *file;
    const char *upstream, *listen, *deadline;
};

bool options_parse(int argc, char **argv, struct options *options, struct error *error);
void options_print_help(FILE *out);
