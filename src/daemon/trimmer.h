/* Gives freed memory back to the system. For the control thread. */
#pragma once

#include "linkd/base/core.h"

/* A zeroed one is ready. */
struct trimmer {
    uint64_t peak_load;
    unsigned seconds_left;
};

/* Once a second. `load` is roughly how many bytes the clients of the moment account for. */
void trimmer_tick(struct trimmer *trimmer, uint64_t load);

/* For when much has been freed that `load` doesn't show. */
void trimmer_request(struct trimmer *trimmer);
