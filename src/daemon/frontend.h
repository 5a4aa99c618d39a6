/* The client loops, each with its server, as the control thread drives them. */
#pragma once

#include "listeners.h"

#include "linkd/gateway/gateway.h"

/* A zeroed one has no loops. Once it has started, `loops` and `count` are fixed. */
struct frontend {
    struct client_loop *loops;
    size_t count;
    struct server_group *group;
    const struct server_plan *plan; /* only during frontend_configure() */
    size_t running, draining;
    nanos grace;
    struct loop *control;
    void (*drained)(struct frontend *frontend);
};

/* They accept nothing yet. If it fails, the frontend must still be stopped and freed. */
bool frontend_start(struct frontend *frontend, unsigned count, struct gateway *gateway,
                    struct error *error);

/* Returns once every loop accepts from these listeners, and from no other. */
void frontend_configure(struct frontend *frontend, const struct config *config,
                        const struct listeners *listeners);

/* `drained` runs on `control` once every loop has nothing left to do. `grace` is server_drain()'s.
 */
void frontend_drain(struct frontend *frontend, nanos grace, struct loop *control,
                    void (*drained)(struct frontend *));
void frontend_abandon(struct frontend *frontend);

/* The gateway is destroyed between these two, since its workers use the servers' memory. */
void frontend_stop(struct frontend *frontend);
void frontend_free(struct frontend *frontend);

/* Any thread. Adds every loop's figures to those given. */
void frontend_stats(const struct frontend *frontend, struct client_stats *clients,
                    struct block_stats *memory);

/* Whether `name` is what loop_name() gives for one of the loops, and not just the same text. */
bool frontend_owns_name(const struct frontend *frontend, const char *name);
