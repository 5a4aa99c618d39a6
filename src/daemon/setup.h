/* One configuration with all that is built from it, ready to be put in force. */
#pragma once

#include "listeners.h"

#include "linkd/gateway/gateway.h"

struct setup {
    const struct config *config; /* the generation's */
    struct generation *generation;
    struct listeners listeners;
    struct strings managed_hosts; /* those of each listener with `tls: auto`, one after another */
};

/* Takes `config`, and leaves nothing to free if it fails. It reads files and opens no socket.
 * `same_listeners`, unless NULL, came from the same file, and lends its certificates. */
bool setup_build(struct setup *setup, struct config *config, const struct setup *same_listeners,
                 struct error *error);

/* Once its sockets are closed, or are another's. A zeroed one has nothing to free. */
void setup_free(struct setup *setup);
