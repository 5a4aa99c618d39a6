/* The gateway and its loops, for the files of this module.
 *
 * The control thread owns the gateway. Client loops read `phase`, and what is fixed once they run.
 * A loop context is its own loop's. */
#pragma once

#include "linkd/filters/context.h"
#include "linkd/gateway/gateway.h"

struct gateway {
    /* Fixed from the first generation on. */
    struct loop *control;
    struct admin admin;
    ARRAY_OF(struct loop_context *) loops;

    struct mail retirement; /* tells the control thread that a generation has no references */

    /* For the control thread only. */
    struct generation *current; /* its reference stands for those of the loops */
    struct list generations;    /* all that were applied and are not yet freed */
};

/* Frees what generation_create() made. */
void generation_destroy(struct generation *generation);
