/* The gateway and its state on each loop, for the files of this module.
 *
 * The control thread owns the gateway. Client loops read `admin`, and what is fixed once they run.
 */
#pragma once

#include "linkd/filters/context.h"
#include "linkd/gateway/gateway.h"

/* The gateway as one client loop sees it. It is that loop's own. */
struct gateway_loop {
    struct gateway *gateway;
    struct loop *loop;
    size_t index;        /* among the gateway's loops */
    struct lease *lease; /* on the generation that new requests get */
};

struct gateway {
    /* Fixed from the first generation on. */
    struct loop *control;
    struct admin admin;
    ARRAY_OF(struct gateway_loop *) loops;

    struct mail retirement; /* tells the control thread that a generation has no references */

    /* For the control thread only. */
    struct generation *current;
    struct list generations; /* all that were applied and are not yet freed */
    struct registry registry;
};

/* For any thread that already has a reference. */
struct generation *generation_retain(struct generation *generation);

/* Frees what generation_create() made. */
void generation_destroy(struct generation *generation);
