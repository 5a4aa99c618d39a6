/* The gateway: what linkd does with a request. It keeps what outlives a reload, which is the pools,
 * the upstreams, the counters and the access log.
 *
 * Unless a function says otherwise, it is for the control thread. */
#pragma once

#include "linkd/exchange/exchange.h"

struct gateway;
struct snapshot;

/* All that is built from one configuration. Each exchange pins the one that it began with. */
struct generation;

/* The gateway as one client loop sees it. */
struct gateway_port;

/* Takes a `struct gateway_port` as its context. */
extern const struct exchange_handler gateway_handler;

/* Takes `config`, even when it fails. It builds the routes and reads the files that they name, and
 * starts nothing, so `linkd -t` can call it. An error starts `FILE:LINE:`. */
struct generation *generation_create(struct config *config, struct error *error);

/* Drops the reference that generation_create() gave. */
void generation_release(struct generation *generation);

/* On a client loop, for the operational endpoints: adds what only the daemon knows. */
typedef void describe_daemon(struct snapshot *snapshot, void *context);

struct gateway *gateway_create(struct loop *control, describe_daemon *describe, void *context);

/* Once the client loops have stopped, and every generation is released. It flushes the access log,
 * and destroys the ports. */
void gateway_destroy(struct gateway *gateway);

/* For each client loop, before the first generation. */
struct gateway_port *gateway_add_port(struct gateway *gateway, struct loop *loop);

/* Makes `generation` the one that new requests get, on every port, whose loops must be running.
 * It takes a reference of its own. If it fails, nothing has changed. */
bool gateway_apply(struct gateway *gateway, struct generation *generation, struct error *error);

/* About once a second. */
void gateway_maintain(struct gateway *gateway, nanos now);

void gateway_reopen_log(struct gateway *gateway);

enum gateway_phase {
    PHASE_SERVING,
    PHASE_LEAVING,  /* /readyz fails, and requests are still served */
    PHASE_DRAINING, /* new requests get 503 */
};

void gateway_set_phase(struct gateway *gateway, enum gateway_phase phase);
