/* One entry of an upstream's `servers`, and the endpoints that it stands for.
 * For the control thread. */
#pragma once

#include "internal.h"

struct server_entry {
    struct link link; /* among its upstream's */
    struct arena arena;
    struct upstream *upstream;
    struct server_settings settings; /* of whose texts only `url` and `host` are to be followed */
    const char *proxy;
    struct trust *trust;
    char *tls_name; /* NULL for its own */
    struct list endpoints;

    struct discovery *discovery; /* NULL if the file gives its address */
    bool has_heard;              /* from that, for good or ill */
    bool lists_none;             /* in its last good answer */
    char *trouble;               /* NULL if its source is well */
};

struct server_entry *server_entry_create(struct upstream *upstream,
                                         const struct server_settings *settings,
                                         const struct upstream_plan *plan);

/* For the same URL and proxy. Its endpoints keep their health and their connections. */
void server_entry_configure(struct server_entry *entry, const struct server_settings *settings,
                            const struct upstream_plan *plan);

/* Its endpoints go to its upstream's `leaving`. */
void server_entry_destroy(struct server_entry *entry);

static inline struct endpoint *endpoint_at(const struct link *link)
{
    return CONTAINER_OF(link, struct endpoint, link);
}
