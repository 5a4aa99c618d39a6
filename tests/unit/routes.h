/* Routes from the text of a configuration, for tests and fuzzers that start nothing. */
#pragma once

#include "linkd/config/config.h"
#include "linkd/filters/generation.h"
#include "linkd/gateway/gateway.h"
#include "linkd/router/router.h"
#include "linkd/router/target.h"

/* `text` follows five lines, and may name the upstreams `app`, `gate` and `alias`, which has the
 * server of `app`. NULL on an error. */
static inline struct generation *try_routes(const char *text, struct error *error)
{
    struct arena arena = {0};
    const struct slice file = ARENA_JOIN(&arena,
                                         SLICE("upstreams:\n"
                                               "  app: {servers: 'http://127.0.0.1:1'}\n"
                                               "  gate: {servers: 'http://127.0.0.1:2'}\n"
                                               "  alias: {servers: 'http://localhost:1'}\n"
                                               "routes:\n"),
                                         slice_of(text));
    struct config *config = config_parse("test.conf", file, SLICE(""), error);
    arena_free(&arena);
    return config ? generation_create(config, error) : NULL;
}

static inline struct generation *make_routes(const char *text)
{
    struct error error;
    struct generation *generation = try_routes(text, &error);
    if (!generation)
        panic(__FILE__, __LINE__, error.text);
    return generation;
}

static inline struct request make_request(const char *method, const char *host, struct slice target)
{
    return (struct request){.method = slice_of(method),
                            .host = slice_of(host),
                            .target = target,
                            .path = slice_upto(target, slice_find(target, '?'))};
}

/* The name of the route that takes a request, or of the reason why none does. */
static inline const char *outcome(const struct generation *generation, const char *listener,
                                  const char *method, const char *host, const char *target)
{
    struct arena arena = {0};
    const struct request request = make_request(method, host, slice_of(target));
    const struct routing routing = route_request(
        generation->router, &request, &(struct arrival){.listener = slice_of(listener)}, &arena);
    arena_free(&arena);
    return routing.route ? routing.route->settings->name : reason_info(routing.refusal)->name;
}
