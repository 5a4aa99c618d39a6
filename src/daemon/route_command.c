#include "route_command.h"

#include "linkd/http/url.h"

static bool parse_url(const char *text, struct url *url, struct arena *arena, struct error *error)
{
    if (!url_split(slice_before(slice_of(text), '#'), url))
        return error_set(error, "'%s' is not a URL; expected one such as https://example.com/path",
                         text);
    if (!slice_starts_with(url->target, SLICE("/")))
        url->target = ARENA_JOIN(arena, SLICE("/"), url->target);
    return true;
}

static bool add_header(struct exchange *exchange, const char *text, struct error *error)
{
    const struct slice line = slice_of(text), name = slice_before(line, ':');
    const struct slice value = slice_trim(slice_from(line, name.len + 1));
    if (name.len == line.len || !is_token(name) || !is_field_value(value))
        return error_set(error, "'%s' is not a header; expected 'Name: value'", text);
    headers_add_named(&exchange->request.headers, &exchange->arena, name, value);
    return true;
}

static bool make_request(struct exchange *exchange, const struct options *options,
                         const struct url *url, struct error *error)
{
    struct request *request = &exchange->request;
    *request = (struct request){.method = slice_of(options->method), .target = url->target};
    for (size_t i = 0; i < COUNT_OF(options->headers) && options->headers[i]; i++)
        if (!add_header(exchange, options->headers[i], error))
            return false;
    if (!headers_find(&request->headers, HEADER_HOST))
        headers_add(&request->headers, &exchange->arena, HEADER_HOST, url->authority);
    return request_validate(request, &exchange->arena) == REASON_NONE ||
           error_set(error, "linkd would refuse this request as malformed; a method is in "
                            "capitals, and a URL has a host, and no user or space");
}

/* The one with that name; else the best by the URL's port, and then by its scheme. */
static const struct listener_settings *find_listener(const struct config *config, const char *name,
                                                     const struct url *url)
{
    const uint64_t port = authority_port(url->authority, url->is_https);
    const struct listener_settings *best = NULL;
    int best_score = -1;
    for (size_t i = 0; i < config->listen.count; i++) {
        const struct listener_settings *each = &config->listen.items[i];
        const int score =
            2 * (address_port(&each->address) == port) + ((each->tls.count > 0) == url->is_https);
        if (score > best_score && (!name || slice_equal(slice_of(name), slice_of(each->name)))) {
            best = each;
            best_score = score;
        }
    }
    return best;
}

static bool make_peer(struct peer *peer, const struct listener_settings *listener,
                      const struct options *options, struct error *error)
{
    if (!listener)
        return error_set(error, "--listener: no listener is named '%s'", options->listener);
    const uint16_t port = address_port(&listener->address);
    *peer = (struct peer){.local_port = port,
                          .is_unix = port == 0,
                          .is_tls = listener->tls.count > 0,
                          .listener = slice_of(listener->name)};
    return ip_parse(slice_of(options->client ? options->client : "127.0.0.1"), &peer->ip) ||
           error_set(error, "--client: '%s' is not an IP address", options->client);
}

static bool preview(const struct setup *setup, const struct options *options,
                    struct exchange *exchange, FILE *out, bool *is_routed, struct error *error)
{
    struct url url = {0};
    if (!parse_url(options->url, &url, &exchange->arena, error) ||
        !make_request(exchange, options, &url, error))
        return false;
    const struct listener_settings *listener =
        find_listener(setup->config, options->listener, &url);
    if (!make_peer(&exchange->peer, listener, options, error))
        return false;

    struct address_text address;
    fprintf(out, "arrives at: %.*s\n", SLICE_ARG(address_format(&listener->address, &address)));
    *is_routed = generation_preview(setup->generation, exchange, out);
    return true;
}

bool route_command(const struct setup *setup, const struct options *options, FILE *out,
                   bool *is_routed, struct error *error)
{
    struct exchange exchange = {0};
    const bool is_valid = preview(setup, options, &exchange, out, is_routed, error);
    arena_free(&exchange.arena);
    return is_valid;
}
