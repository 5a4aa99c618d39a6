/* The gateway and its ports, for the files of this module.
 *
 * The control thread owns the gateway. Client loops read `phase`, and what is fixed once they run.
 * A port is its own loop's. */
#pragma once

#include "generation.h"

#include <stdatomic.h>

struct gateway_port {
    struct gateway *gateway;
    struct loop *loop;
    size_t index;                  /* among the gateway's ports */
    struct generation *generation; /* the one that new requests get */
};

struct gateway {
    /* Fixed from the first generation on. */
    struct loop *control;
    describe_daemon *describe;
    void *describe_context;
    struct tallies *tallies;
    struct access_log *access_log;
    ARRAY_OF(struct gateway_port *) ports;

    _Atomic enum gateway_phase phase;
    struct mail retirement; /* tells the control thread that a generation has no references */

    /* For the control thread only. */
    struct generation *current; /* its reference stands for those of the ports */
    struct list generations;    /* all that were applied and are not yet freed */
};
