/* Polls a configuration centre for its `pools:` document. For the control thread. */
#pragma once

#include "linkd/metrics/snapshot.h"
#include "linkd/upstream/download.h"

struct pools_from;

/* Puts a document in force, or says why not. */
typedef bool take_pools(struct pools_from *centre, struct slice document, struct error *error);

struct pools_from {
    const struct pools_from_settings *settings; /* NULL while it doesn't poll */
    struct slice document;                      /* the last one taken; empty if there is none */
    struct pools_from_figures figures;

    /* The rest is its own. */
    struct loop *control;
    take_pools *take;
    struct timer poll;
    struct download *download;
    nanos asked_at;
    struct arena arena;
    struct error trouble;
};

/* `take` is offered each document that differs from the last one it took. */
void pools_from_init(struct pools_from *centre, struct loop *control, take_pools *take);

/* `settings` last until the next call. NULL stops the polling, and forgets the document. */
void pools_from_configure(struct pools_from *centre, const struct pools_from_settings *settings);

/* For when the settings may have changed. Does nothing unless it is configured. */
void pools_from_poll_now(struct pools_from *centre);
