/* Forward authentication: a service is asked whether a request may go on. Only a 2xx lets it. Any
 * other response goes to the client, and the lack of one fails the exchange. */
#include "filter.h"
#include "identity.h"
#include "proxy.h"

#include "linkd/http/escapes.h"
#include "linkd/http/field_names.h"
#include "linkd/router/path.h"

/* The longest body of a refusal, such as a login page. */
#define MAX_REFUSAL (256 * KIB)

struct request_state {
    struct headers cookies; /* the Set-Cookie fields of the service's 2xx */
};

static const struct forward_auth_settings *settings_of(const struct request_context *context)
{
    return context->route->settings->auth->forward;
}

static bool asks_a_service(const struct generation *generation, const struct route_settings *route)
{
    (void)generation;
    return route->auth && route->auth->forward;
}

/* Its state is the service's upstream. */
static void *compile(struct generation *generation, const struct route_settings *route,
                     struct error *error)
{
    (void)error;
    const struct forward_auth_settings *settings = route->auth->forward;
    route_vouch_for(generation, route, slice_of(settings->identity_from));
    if (route_meets_list(generation, route, settings->copy_headers.items))
        for (size_t i = 0; i < settings->copy_headers.count; i++)
            route_vouch_for(generation, route, slice_of(settings->copy_headers.items[i]));
    return &generation->upstreams.items[settings->upstream_index];
}

/* Whether only the service may give this field. */
static bool is_vouched(const struct forward_auth_settings *settings, struct slice name)
{
    for (size_t i = 0; i < settings->copy_headers.count; i++)
        if (name_resembles(name, slice_of(settings->copy_headers.items[i])))
            return true;
    return name_resembles(name, slice_of(settings->identity_from));
}

/* A service judges by these, so it hears them from linkd alone, whatever a trusted proxy said. */
static bool describes_the_request(const struct header *header)
{
    const struct slice name = header->name;
    return header->id == HEADER_X_FORWARDED_FOR || header->id == HEADER_X_FORWARDED_HOST ||
           header->id == HEADER_X_FORWARDED_PROTO || header->id == HEADER_FORWARDED ||
           name_starts_like(name, SLICE("X-Original-")) ||
           name_resembles(name, SLICE("X-Forwarded-Method")) ||
           name_resembles(name, SLICE("X-Forwarded-Uri"));
}

/* The service needs the client's credentials even where it is to replace them. It is not shown
 * conditions that it might take for its own resource's. */
static bool is_for_service(const struct forward_auth_settings *settings,
                           const struct header *header)
{
    const struct slice name = header->name;
    if (name_is_credential(name))
        return true;
    return !is_vouched(settings, name) && !describes_the_request(header) &&
           header->id != HEADER_EXPECT && !name_starts_like(name, SLICE("If-")) &&
           !name_resembles(name, SLICE("Range"));
}

/* In the spelling by which it was routed, so that the service's rules see what linkd's did. */
static struct slice routed_host(struct exchange *exchange)
{
    const struct slice host = exchange->request.host, port = authority_split(host).port;
    const struct slice name = arena_copy_lower(&exchange->arena, host_name(host));
    return port.len ? ARENA_JOIN(&exchange->arena, name, SLICE(":"), port) : name;
}

static struct slice original_path(const struct request *request)
{
    return request->target.at[0] == '/' ? request->target : SLICE("");
}

static struct slice original_url(struct exchange *exchange, struct slice host)
{
    return ARENA_JOIN(&exchange->arena, context_scheme(context_of(exchange)), SLICE("://"), host,
                      original_path(&exchange->request));
}

static struct headers question_headers(struct exchange *exchange, struct slice host)
{
    const struct request_context *context = context_of(exchange);
    const struct request *request = &exchange->request;
    struct arena *arena = &exchange->arena;
    struct headers headers = {0};
    HEADERS_FOR_EACH (header, &context->upstream_headers)
        if (is_for_service(settings_of(context), header))
            headers_append(&headers, arena, *header);

    if (context->has_client_ip)
        headers_add(&headers, arena, HEADER_X_FORWARDED_FOR, context->client);
    if (host.len)
        headers_add(&headers, arena, HEADER_X_FORWARDED_HOST, host);
    headers_add(&headers, arena, HEADER_X_FORWARDED_PROTO, context_scheme(context));
    headers_add_named(&headers, arena, SLICE("X-Forwarded-Method"), request->method);
    headers_add_named(&headers, arena, SLICE("X-Forwarded-Uri"), request->target);
    headers_add_named(&headers, arena, SLICE("X-Original-Method"), request->method);
    headers_add_named(&headers, arena, SLICE("X-Original-URI"), request->target);
    headers_add_named(&headers, arena, SLICE("X-Original-URL"), original_url(exchange, host));
    return headers;
}

static void take_verdict(struct exchange *exchange, const struct headers *verdict)
{
    struct request_context *context = context_of(exchange);
    const struct forward_auth_settings *settings = settings_of(context);
    const struct slice identity_from = slice_of(settings->identity_from);
    identity_set(context, headers_value_named(verdict, identity_from));

    headers_remove_resembling(&context->upstream_headers, identity_from);
    for (size_t i = 0; i < settings->copy_headers.count; i++) {
        const struct slice name = slice_of(settings->copy_headers.items[i]);
        headers_remove_resembling(&context->upstream_headers, name);
        HEADERS_FOR_EACH (header, verdict)
            if (slice_equal_nocase(header->name, name))
                headers_append(&context->upstream_headers, &exchange->arena, *header);
    }
}

/* A person is looking at the page, and can log in. A script's request is better off with a 401. */
static bool is_from_a_browser(const struct request *request)
{
    HEADERS_FOR_EACH (header, &request->headers)
        if (header->id == HEADER_ACCEPT && slice_contains(header->value, SLICE("text/html")))
            return true;
    return false;
}

/* The configuration has checked that every brace starts `{url}` or `{path}`. */
static struct slice login_location(struct exchange *exchange, struct slice rest)
{
    struct arena *arena = &exchange->arena;
    struct slice location = SLICE(""), literal;
    while (slice_next(&rest, '{', &literal)) {
        struct slice name, value = SLICE("");
        if (slice_next(&rest, '}', &name))
            value = slice_equal(name, SLICE("url"))
                        ? original_url(exchange, routed_host(exchange))
                        : path_on_this_site(original_path(&exchange->request), arena);
        location = ARENA_JOIN(arena, location, literal, escape_component(value, arena));
    }
    return location;
}

static void send_to_login(struct exchange *exchange, const struct response *refusal)
{
    struct arena *arena = &exchange->arena;
    const struct slice url = slice_of(settings_of(context_of(exchange))->login_url);
    struct response response = {.status = 302,
                                .headers =
                                    headers_select(&refusal->headers, HEADER_SET_COOKIE, arena),
                                .body_length = BODY_ABSENT};
    headers_add(&response.headers, arena, HEADER_LOCATION, login_location(exchange, url));
    headers_add(&response.headers, arena, HEADER_CACHE_CONTROL, SLICE("no-store"));
    pipeline_respond(exchange, FROM_FAILURE, &response, NULL);
}

static void on_verdict(struct exchange *exchange, void *state, struct response *verdict,
                       struct chain *body)
{
    if (verdict->status / 100 == 2) {
        ((struct request_state *)state)->cookies =
            headers_select(&verdict->headers, HEADER_SET_COOKIE, &exchange->arena);
        take_verdict(exchange, &verdict->headers);
        pipeline_resume(exchange);
    } else if (verdict->status == 401 && settings_of(context_of(exchange))->login_url &&
               is_from_a_browser(&exchange->request)) {
        send_to_login(exchange, verdict);
    } else {
        pipeline_respond(exchange, FROM_FAILURE, verdict, body);
    }
}

static enum filter_result ask(struct exchange *exchange, struct filter_state state)
{
    const struct request_context *context = context_of(exchange);
    const struct forward_auth_settings *settings = settings_of(context);
    const struct slice host = routed_host(exchange);
    const struct subrequest question = {
        .destination = {state.route, &context->generation->pools.items[settings->pool_index]},
        .target = slice_of(settings->path),
        .host = host,
        .headers = question_headers(exchange, host),
        .max_body = MAX_REFUSAL,
        .done = on_verdict,
        .state = state.request,
    };
    proxy_subrequest(exchange, &question);
    return FILTER_STOP;
}

/* A service that has renewed a session may have voided the old one, so even a failure carries its
 * cookies. They go first, so that an upstream which logs the user out has the last word. */
static void add_cookies(const struct exchange *exchange, struct filter_state state,
                        struct outgoing *head)
{
    (void)exchange;
    const struct request_state *own = state.request;
    if (own->cookies.count == 0)
        return;
    struct headers headers = {0};
    HEADERS_FOR_EACH (header, &own->cookies)
        headers_append(&headers, head->arena, *header);
    HEADERS_FOR_EACH (header, &head->response->headers)
        headers_append(&headers, head->arena, *header);
    head->response->headers = headers;
}

const struct filter forward_auth_filter = {
    .applies = asks_a_service,
    .compile = compile,
    .on_request = ask,
    .on_head = add_cookies,
    .request_size = sizeof(struct request_state),
    .is_guard = true,
};
