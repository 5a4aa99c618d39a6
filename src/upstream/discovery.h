/* Follows one source of servers, such as a name or a Kubernetes Service, on the control thread.
 *
 * A source reports whole lists. While it is in trouble it reports none, so the last good one stays.
 * It is one file, which defines a `struct source`. */
#pragma once

#include "linkd/config/settings.h"
#include "linkd/loop/loop.h"

#define MAX_FINDINGS 50000
#define MAX_FOUND_WEIGHT UINT16_MAX

/* One server that a source knows of. */
struct finding {
    struct place_found {
        struct ip ip;
        uint16_t port;
    } at;
    uint16_t weight;   /* at least 1 */
    uint16_t priority; /* as in an SRV record */
    bool is_draining;
    const char *name; /* that its address came from, or NULL */
};

/* A zeroed list is empty. The same address may come twice. */
struct findings {
    struct finding *items;
    size_t count, capacity;
    struct arena names;
};

/* Copies its name. Past MAX_FINDINGS it gives false, and an error. */
bool findings_add(struct findings *findings, struct finding finding, struct error *error);
void findings_free(struct findings *findings);

struct discovery;

/* Neither is called inside discovery_start(), and neither may stop the discovery. */
struct discovery_ops {
    void (*found)(void *owner, const struct findings *findings);
    void (*trouble)(void *owner, const char *why); /* NULL when there is none */
};

/* What to look for, and where. */
struct search {
    struct server_settings server;
    struct registry_settings registry;
    nanos interval; /* the longest that a source goes without being asked afresh */
};

/* A source's own state begins with one of these. */
struct discovery {
    const struct source *source;
    struct loop *loop;
    struct search search;
    struct arena arena; /* which holds the texts of `search` */
    const struct discovery_ops *ops;
    void *owner;
    struct timer timer;
    nanos asked_at;
    bool has_found;
};

struct source {
    size_t size;                                /* of its state, which starts zeroed */
    void (*start)(struct discovery *discovery); /* may be NULL */

    /* Called at first, and then as discovery_ask_again() says. It must not block. */
    void (*ask)(struct discovery *discovery);

    /* Gives up what is under way, and frees what it holds. */
    void (*stop)(struct discovery *discovery);
};

extern const struct source name_source, srv_source, kubernetes_source, consul_source;

/* For the owner. `search` is copied. */
struct discovery *discovery_start(struct loop *control, const struct search *search,
                                  const struct discovery_ops *ops, void *owner);
void discovery_stop(struct discovery *discovery); /* takes NULL */

/* Whether one for the same server may go on as it is. */
bool discovery_suits(const struct discovery *discovery, const struct search *search);

/* For a source. */
void discovery_report(struct discovery *discovery, const struct findings *findings);
void discovery_is_well(struct discovery *discovery);
void discovery_is_in_trouble(struct discovery *discovery, const char *why);

/* `wait` counts from when it last asked. */
void discovery_ask_again(struct discovery *discovery, nanos wait);

/* It is in trouble, and is to ask again soon. */
void discovery_fail(struct discovery *discovery, const char *why);
