/* The gateway: what linkd does with a request. It keeps what outlives a reload, which is the pools,
 * the upstreams, the counters and the access log.
 *
 * Unless a function says otherwise, it is for the control thread. */
#pragma once

#include "linkd/admin/admin.h"
#include "linkd/upstream/upstream.h"

#include <stdio.h>

struct gateway;

/* All that is built from one configuration. Each exchange pins the one that it began with. */
struct generation;

/* The gateway as one client loop sees it. */
struct gateway_loop;

/* Takes a `struct gateway_loop` as its context. */
extern const struct exchange_handler gateway_handler;

/* Takes `config`, even when it fails. It builds the routes and reads the files that they name, and
 * starts nothing, so `linkd -t` can call it. An error starts `FILE:LINE:`. */
struct generation *generation_create(struct config *config, struct error *error);

/* Writes a line for each route that no request can reach. */
void generation_report_unreachable(const struct generation *generation, FILE *out);

/* Writes which route would take a valid request and why, its guards, and what it would send. It
 * uses only the exchange's `request`, `peer` and `arena`. False if the request would be refused
 * before any guard. */
bool generation_preview(const struct generation *generation, struct exchange *exchange, FILE *out);

/* Drops the reference that generation_create() gave. */
void generation_release(struct generation *generation);

struct gateway *gateway_create(struct loop *control, describe_daemon *describe, void *context);

/* Once the client loops have stopped, and every generation is released. It flushes the access log,
 * and frees each `gateway_loop`. */
void gateway_destroy(struct gateway *gateway);

/* For each client loop, before the first generation. */
struct gateway_loop *gateway_add_loop(struct gateway *gateway, struct loop *loop);

/* Makes `generation` the one that new requests get, on every client loop, which must be running.
 * It takes a reference of its own. If it fails, nothing has changed. */
bool gateway_apply(struct gateway *gateway, struct generation *generation, struct error *error);

/* Of the current generation's sources of servers and of JWT keys. */
void gateway_visit_supplies(const struct gateway *gateway, supply_visitor *visit, void *context);

/* About once a second. */
void gateway_maintain(struct gateway *gateway, nanos now);

void gateway_reopen_log(struct gateway *gateway);

void gateway_set_phase(struct gateway *gateway, enum gateway_phase phase);
