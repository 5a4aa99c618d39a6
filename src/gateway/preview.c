/* `linkd route`: a request's way through a generation that has not been applied. */
#include "internal.h"

#include "linkd/config/config.h"
#include "linkd/filters/cors.h"
#include "linkd/filters/dry_run.h"
#include "linkd/router/target.h"

struct preview {
    const struct generation *generation;
    struct exchange *exchange;
    struct arrival arrival;
    FILE *out;
};

static void print_name(const struct preview *preview, const char *lead,
                       const struct route_settings *route)
{
    fprintf(preview->out, "%s%s (%s", lead, route->name, route->position.file);
    fprintf(preview->out, route->position.line ? ":%u)" : ")", route->position.line);
}

static void print_key(const struct preview *preview, const struct route_settings *route,
                      const char *key)
{
    config_print_route_key(preview->generation->config, route, key, 2, preview->out);
}

static void print_match(const struct preview *preview, const struct route_settings *route)
{
    static const char *const keys[] = {"listener", "host", "path", "methods", "when"};
    print_name(preview, "route: ", route);
    fputs("\nmatched by:\n", preview->out);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        print_key(preview, route, keys[i]);
}

static const char *why_not(enum fit fit, const struct route *chosen)
{
    if (fit != FIT_WHOLLY)
        return fit == FIT_NOT_ITS_METHOD ? "it does not take the method" : "its `when` is not met";
    if (!chosen)
        return "it matches, but the request is refused";
    return route_is_guard(chosen) ? "it is less specific, or would hide the guard"
                                  : "it is less specific";
}

static void print_others(const struct preview *preview, const struct route *chosen)
{
    struct exchange *exchange = preview->exchange;
    const char *lead = "passed over:\n  ";
    for (size_t i = 0; i < preview->generation->routes.count; i++) {
        const struct route *route = &preview->generation->routes.items[i];
        const enum fit fit =
            route_fit(route, &exchange->request, &preview->arrival, &exchange->arena);
        if (route == chosen || fit == FIT_NOT_ITS_PLACE)
            continue;
        print_name(preview, lead, route->settings);
        fprintf(preview->out, ": %s\n", why_not(fit, chosen));
        lead = "  ";
    }
}

static bool is_within(const struct route_settings *route, const struct route_settings *group)
{
    return route && (route == group || is_within(route->group, group));
}

/* Whether it is a group of the chosen route, or of the first `count` that gave way. */
static bool was_shown(const struct route_settings *group, const struct routing *routing,
                      size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (is_within(routing->displaced.items[i]->settings, group))
            return true;
    return is_within(routing->route->settings, group);
}

/* Leaves out what was_shown(), unless `routing` is NULL. */
static void print_access(const struct preview *preview, const struct route_settings *route,
                         const struct routing *routing, size_t count)
{
    if (!route || (routing && was_shown(route, routing, count)))
        return;
    print_access(preview, route->group, routing, count);
    const struct access_rules *rules = &route->access;
    if (!rules->allow.count && !rules->deny.count && !rules->rate_limit)
        return;
    print_name(preview, "guarded by ", route);
    fputs(":\n", preview->out);
    print_key(preview, route, "allow");
    print_key(preview, route, "deny");
    print_key(preview, route, "rate_limit");
}

static void print_guards(const struct preview *preview, const struct routing *routing)
{
    const struct route *route = routing->route;
    print_access(preview, route->settings, NULL, 0);
    for (size_t i = 0; i < routing->displaced.count; i++)
        print_access(preview, routing->displaced.items[i]->settings, routing, i);
    if (route->settings->auth) {
        fputs("guarded by authentication:\n", preview->out);
        print_key(preview, route->settings, "auth");
    }
    if (!route_is_guard(route))
        fputs("guards: none\n", preview->out);
}

static bool refuse(const struct preview *preview, enum reason reason)
{
    const struct reason_info *info = reason_info(reason);
    fprintf(preview->out, "linkd answers: %u %s\n  %s\n", info->status, info->name, info->detail);
    return false;
}

static bool gives_secret(const struct config *config, const struct name_values *fields,
                         struct slice name)
{
    for (size_t i = 0; i < fields->count; i++)
        if (slice_equal_nocase(name, slice_of(fields->items[i].name)) &&
            config_is_secret(config, &fields->items[i].value))
            return true;
    return false;
}

static bool route_gives_secret(const struct config *config, const struct route *route,
                               struct slice name)
{
    const struct header_edits *edits = &route->settings->request_headers;
    for (; edits; edits = edits->outer)
        if (gives_secret(config, &edits->set, name) || gives_secret(config, &edits->add, name))
            return true;
    return false;
}

static void print_header(const struct preview *preview, struct slice name, struct slice value)
{
    const struct config *config = preview->generation->config;
    const struct request_context *context = context_of(preview->exchange);
    const struct route *route;
    for (size_t i = 0; (route = context_ruling_route(context, i)); i++)
        if (route_gives_secret(config, route, name))
            value = SLICE("(a secret is hidden here)");
    fprintf(preview->out, "  %.*s: %.*s\n", SLICE_ARG(name), SLICE_ARG(value));
}

static bool print_upstream_request(const struct preview *preview, const struct route *route)
{
    struct exchange *exchange = preview->exchange;
    const struct route_settings *settings = route->settings;
    struct slice host;
    context_of(exchange)->destination = route->destination;
    if (!dry_run_forwarding(exchange, &host))
        return refuse(preview, REASON_BAD_REQUEST);

    fputs("goes to:\n", preview->out);
    print_key(preview, settings, settings->arms ? "split" : "upstream");
    if (!settings->arms)
        print_key(preview, settings, "pool");
    const struct slice target =
        route_target(settings, &exchange->request, &preview->arrival, &exchange->arena);
    fprintf(preview->out, "the upstream gets%s:\n  %.*s %.*s\n",
            settings->auth ? ", with the caller's identity" : "",
            SLICE_ARG(exchange->request.method), SLICE_ARG(target));
    print_header(preview, SLICE("Host"), host.len ? host : SLICE("(the server's own)"));
    HEADERS_FOR_EACH (header, &context_of(exchange)->upstream_headers)
        print_header(preview, header->name, header->value);
    return true;
}

static bool print_own_response(const struct preview *preview, const struct route_settings *route)
{
    struct exchange *exchange = preview->exchange;
    if (route->respond) {
        fprintf(preview->out, "linkd answers: %u, with %zu bytes\n", route->respond->status,
                route->respond->content.len);
        return true;
    }
    const struct slice location =
        route_location(route, &exchange->request, &preview->arrival, &exchange->arena);
    if (location.len == 0)
        return refuse(preview, REASON_BAD_REQUEST);
    fprintf(preview->out, "linkd answers: %u\n  Location: %.*s\n", route->redirect->status,
            SLICE_ARG(location));
    return true;
}

static bool print_preflight(const struct preview *preview, const struct route_settings *route,
                            enum preflight verdict)
{
    fputs("this is a preflight, judged by:\n", preview->out);
    print_key(preview, route, "cors");
    if (verdict == PREFLIGHT_DENIED)
        return refuse(preview, REASON_CORS_DENIED);
    fputs("linkd answers: 204\n", preview->out);
    return true;
}

static bool print_outcome(const struct preview *preview, const struct routing *routing)
{
    const struct route *route = routing->route;
    if (route)
        print_match(preview, route->settings);
    else
        fputs("route: none\n", preview->out);
    print_others(preview, route);
    if (routing->barred_by) {
        print_name(preview, "an upstream might read it as a request for the guard ",
                   routing->barred_by->settings);
        fputc('\n', preview->out);
    }
    if (!route)
        return refuse(preview, routing->refusal);

    print_guards(preview, routing);
    context_of(preview->exchange)->route = route;
    context_of(preview->exchange)->displaced = routing->displaced;
    const enum preflight verdict =
        route->settings->cors ? cors_judge_preflight(preview->exchange) : NOT_A_PREFLIGHT;
    if (verdict != NOT_A_PREFLIGHT)
        return print_preflight(preview, route->settings, verdict);
    return route->settings->upstream ? print_upstream_request(preview, route)
                                     : print_own_response(preview, route->settings);
}

bool generation_preview(const struct generation *generation, struct exchange *exchange, FILE *out)
{
    context_init(ARENA_NEW(&exchange->arena, struct request_context), exchange, generation);
    const struct preview preview = {generation, exchange, context_arrival(exchange), out};
    struct routing routing;
    if (!cors_route_preflight(exchange, &routing))
        routing = route_request(generation->router, &exchange->request, &preview.arrival,
                                &exchange->arena);
    if (!admin_would_respond(exchange, routing.pattern))
        return print_outcome(&preview, &routing);
    fputs("route: none\nlinkd answers: this is one of its operational endpoints\n", out);
    return true;
}
