/* Sticky sessions. A client has a cookie for each upstream, which holds a random key and a salt.
 * It says nothing of any server, so it has no secret to keep and nothing to forge. */
#include "sticky.h"

#include "filter.h"

#include "linkd/base/random.h"
#include "linkd/filters/client.h"
#include "linkd/http/parameters.h"

#include <inttypes.h>

#define COOKIE_PREFIX "linkd_"
enum { KEY_DIGITS = 16, SALT_DIGITS = 4 };

/* The salt of a client that has a key, and so a side of a split, but has yet to reach a server. */
enum { NOT_BEGUN = UINT16_MAX };

static bool parse_hex(struct slice text, uint64_t *value)
{
    *value = 0;
    for (size_t i = 0; i < text.len; i++) {
        if (hex_value(text.at[i]) < 0)
            return false;
        *value = *value << 4 | (uint64_t)hex_value(text.at[i]);
    }
    return true;
}

/* Whether it is one of linkd's. */
static bool parse_cookie(struct parameter cookie, struct slice *upstream,
                         struct stickiness *session)
{
    const struct slice name = cookie.name, value = cookie.value;
    uint64_t key, salt;
    if (!slice_starts_with(name, SLICE(COOKIE_PREFIX)) || value.len != KEY_DIGITS + SALT_DIGITS ||
        !parse_hex(slice_upto(value, KEY_DIGITS), &key) ||
        !parse_hex(slice_from(value, KEY_DIGITS), &salt))
        return false;
    *upstream = slice_from(name, strlen(COOKIE_PREFIX));
    *session = salt == NOT_BEGUN ? (struct stickiness){key, 0, SESSION_NEW}
                                 : (struct stickiness){key, (uint16_t)salt, SESSION_OLD};
    return true;
}

/* With NULL for `upstream`, any upstream's: browsers send the oldest first. */
static bool find_cookie(const struct request *request, const char *upstream,
                        struct stickiness *session)
{
    HEADERS_FOR_EACH (header, &request->headers) {
        struct slice rest = header->value, name;
        struct parameter cookie;
        while (header->id == HEADER_COOKIE && parameter_next(&rest, ";", &cookie))
            if (parse_cookie(cookie, &name, session) &&
                (!upstream || slice_equal(name, slice_of(upstream))))
                return true;
    }
    return false;
}

static uint64_t cookie_key(struct exchange *exchange)
{
    struct request_context *context = context_of(exchange);
    struct stickiness oldest;
    if (find_cookie(&exchange->request, NULL, &oldest))
        return oldest.key;
    if (!context->new_sticky_key)
        context->new_sticky_key = random_u64();
    return context->new_sticky_key;
}

static struct slice text_to_hash(struct exchange *exchange, const struct sticky_settings *sticky)
{
    if (sticky->by == STICKY_BY_CLIENT)
        return client_network(exchange);
    return headers_value_named(&exchange->request.headers, slice_of(sticky->header));
}

struct stickiness sticky_session(struct exchange *exchange,
                                 const struct upstream_settings *upstream)
{
    struct stickiness session;
    if (upstream->sticky->by != STICKY_BY_COOKIE) {
        const struct slice text = text_to_hash(exchange, upstream->sticky);
        return (struct stickiness){slice_hash_stable(text), 0,
                                   text.len ? SESSION_OLD : SESSION_NONE};
    }
    return find_cookie(&exchange->request, upstream->name, &session)
               ? session
               : (struct stickiness){cookie_key(exchange), 0, SESSION_NEW};
}

static bool has_cookies(const struct upstream_settings *upstream)
{
    return upstream->sticky && upstream->sticky->by == STICKY_BY_COOKIE;
}

bool sticky_key(struct exchange *exchange, const struct upstream_settings *upstream, uint64_t *key)
{
    if (!upstream->sticky)
        return false;
    const struct stickiness session = sticky_session(exchange, upstream);
    /* Mixed apart from the balancer's hash, so that a choice by it skews no choice of server. */
    *key = random_mix(~(has_cookies(upstream) ? cookie_key(exchange) : session.key));
    return session.session != SESSION_NONE;
}

static bool sets_cookies(const struct generation *generation, const struct route_settings *route)
{
    const struct upstream_settings *upstreams = generation->config->upstreams.items;
    for (size_t i = 0; i < route->split.count; i++)
        if (has_cookies(&upstreams[route->arms->items[i].upstream_index]))
            return true;
    return route->upstream && has_cookies(&upstreams[route->upstream_index]);
}

/* A login that returns by a POST from another site must find its session, hence SameSite=None,
 * which browsers take only with Secure. */
static void set_cookie(const struct exchange *exchange, struct filter_state state,
                       struct outgoing *head)
{
    (void)state;
    const struct request_context *context = context_of(exchange);
    if (head->origin != FROM_UPSTREAM)
        return;
    const struct upstream_settings *upstream = context->destination.upstream->settings;
    struct stickiness session = head->stickiness;
    if (!has_cookies(upstream) || session.session != SESSION_MOVED)
        session = (struct stickiness){context->new_sticky_key, NOT_BEGUN, SESSION_NONE};
    if (session.session == SESSION_MOVED || context->new_sticky_key)
        headers_add(&head->response->headers, head->arena, HEADER_SET_COOKIE,
                    arena_printf(head->arena,
                                 COOKIE_PREFIX "%s=%0*" PRIx64 "%0*x; Path=/; HttpOnly%s",
                                 upstream->name, KEY_DIGITS, session.key, SALT_DIGITS, session.salt,
                                 context->is_https ? "; Secure; SameSite=None" : ""));
}

const struct filter sticky_filter = {.applies = sets_cookies, .on_head = set_cookie};
