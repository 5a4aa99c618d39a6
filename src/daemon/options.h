/* The command line. */
#pragma once

#include "linkd/config/config.h"

#include <stdio.h>

enum action { ACTION_RUN, ACTION_ROUTE, ACTION_TEST, ACTION_PRINT, ACTION_VERSION, ACTION_HELP };

enum { MAX_HEADER_FLAGS = 64 };

/* What was not given is NULL. */
struct options {
    enum action action;
    char *const *arguments; /* all of them, from the program's name on */
    const char *file;
    struct config_flags flags; /* in place of a file */

    /* The request that `route` asks about. */
    const char *method, *url, *client, *listener;
    const char *headers[MAX_HEADER_FLAGS];
};

bool options_parse(int argc, char **argv, struct options *options, struct error *error);
void options_print_help(FILE *out);
