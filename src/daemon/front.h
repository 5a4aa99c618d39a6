/* The client loops, each with its server, as the control thread drives them. */
#pragma once

#include "listeners.h"

#include "linkd/gateway/gateway.h"

/* A zeroed one has no loops. Once it has started, `loops` and `count` are fixed. */
struct front {
    struct client_loop *loops;
    size_t count;
    struct server_group *group;
    const struct server_plan *plan; /* only during front_configure() */
    size_t running, draining;
    nanos grace;
    struct loop *control;
    void (*drained)(struct front *front);
};

/* They accept nothing yet. If it fails, the front must still be stopped and freed. */
bool front_start(struct front *front, unsigned count, struct gateway *gateway, struct error *error);

/* Returns once every loop accepts from these listeners, and from no other. */
void front_configure(struct front *front, const struct config *config,
                     const struct listeners *listeners);

/* `drained` runs on `control` once every loop has nothing left to do. `grace` is server_drain()'s.
 */
void front_drain(struct front *front, nanos grace, struct loop *control,
                 void (*drained)(struct front *));
void front_abandon(struct front *front);

/* The gateway is destroyed between these two, since its workers use the servers' memory. */
void front_stop(struct front *front);
void front_free(struct front *front);

/* Any thread. Adds every loop's figures to those given. */
void front_stats(const struct front *front, struct client_stats *clients,
                 struct block_stats *memory);

/* Whether `name` is what loop_name() gives for one of the loops, and not just the same text. */
bool front_owns_name(const struct front *front, const char *name);
