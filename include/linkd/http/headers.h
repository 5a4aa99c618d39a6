/* Header fields, in their order and with their spelling, and the rules that govern them. */
#pragma once

#include "linkd/base/arena.h"

/* clang-format off */
/* The fields that linkd acts on. X(ID, name) */
#define KNOWN_HEADERS(X) \
    X(ACCEPT, "Accept") \
    X(ACCEPT_ENCODING, "Accept-Encoding") \
    X(ACCEPT_RANGES, "Accept-Ranges") \
    X(AGE, "Age") \
    X(ALLOW, "Allow") \
    X(AUTHORIZATION, "Authorization") \
    X(CACHE_CONTROL, "Cache-Control") \
    X(CACHE_STATUS, "Cache-Status") \
    X(CONNECTION, "Connection") \
    X(CONTENT_ENCODING, "Content-Encoding") \
    X(CONTENT_LENGTH, "Content-Length") \
    X(CONTENT_LOCATION, "Content-Location") \
    X(CONTENT_RANGE, "Content-Range") \
    X(CONTENT_TYPE, "Content-Type") \
    X(COOKIE, "Cookie") \
    X(DATE, "Date") \
    X(ETAG, "ETag") \
    X(EXPECT, "Expect") \
    X(EXPIRES, "Expires") \
    X(FORWARDED, "Forwarded") \
    X(GRPC_STATUS, "grpc-status") \
    X(GRPC_TIMEOUT, "grpc-timeout") \
    X(HOST, "Host") \
    X(HTTP2_SETTINGS, "HTTP2-Settings") \
    X(IF_MATCH, "If-Match") \
    X(IF_MODIFIED_SINCE, "If-Modified-Since") \
    X(IF_NONE_MATCH, "If-None-Match") \
    X(IF_RANGE, "If-Range") \
    X(IF_UNMODIFIED_SINCE, "If-Unmodified-Since") \
    X(KEEP_ALIVE, "Keep-Alive") \
    X(LAST_MODIFIED, "Last-Modified") \
    X(LOCATION, "Location") \
    X(PROXY_AUTHENTICATE, "Proxy-Authenticate") \
    X(PROXY_AUTHORIZATION, "Proxy-Authorization") \
    X(PROXY_CONNECTION, "Proxy-Connection") \
    X(PROXY_STATUS, "Proxy-Status") \
    X(RANGE, "Range") \
    X(RETRY_AFTER, "Retry-After") \
    X(SET_COOKIE, "Set-Cookie") \
    X(TE, "TE") \
    X(TRACEPARENT, "traceparent") \
    X(TRACESTATE, "tracestate") \
    X(TRAILER, "Trailer") \
    X(TRANSFER_ENCODING, "Transfer-Encoding") \
    X(UPGRADE, "Upgrade") \
    X(VARY, "Vary") \
    X(WWW_AUTHENTICATE, "WWW-Authenticate") \
    X(X_FORWARDED_FOR, "X-Forwarded-For") \
    X(X_FORWARDED_HOST, "X-Forwarded-Host") \
    X(X_FORWARDED_PORT, "X-Forwarded-Port") \
    X(X_FORWARDED_PROTO, "X-Forwarded-Proto") \
    X(X_REAL_IP, "X-Real-IP") \
    X(X_REQUEST_ID, "X-Request-Id") \
    X(X_REQUEST_TIMEOUT_MS, "X-Request-Timeout-Ms")

enum header_id {
    HEADER_OTHER,
#define X(ID, name) HEADER_##ID,
    KNOWN_HEADERS(X)
#undef X
    HEADER_COUNT
};
/* clang-format on */

struct header {
    struct slice name, value;
    enum header_id id;
};

/* A zeroed list is empty. It grows in an arena, and does not copy names or values. */
struct headers {
    struct header *items;
    size_t count, capacity;
};

#define HEADERS_FOR_EACH(header_, headers)                                                 \
    for (const struct header *header_ = (headers)->items,                                  \
                             *header_##_end = header_ ? header_ + (headers)->count : NULL; \
         header_ != header_##_end; header_++)

enum header_id header_identify(struct slice name);

/* A token of RFC 9110, as a field's name and a method must be. */
bool is_token(struct slice text);

/* No NUL, CR, LF or other control character but the tab. */
bool is_field_value(struct slice text);

/* Whether a field describes one connection and stops there, whatever `Connection` lists. */
bool header_is_hop_by_hop(enum header_id id);

void headers_append(struct headers *headers, struct arena *arena, struct header header);
void headers_add(struct headers *headers, struct arena *arena, enum header_id id,
                 struct slice value);
void headers_add_named(struct headers *headers, struct arena *arena, struct slice name,
                       struct slice value);

/* Another list of the same names and values. */
struct headers headers_copy(const struct headers *headers, struct arena *arena);

/* The first such field, or NULL. */
const struct header *headers_find(const struct headers *headers, enum header_id id);
const struct header *headers_find_named(const struct headers *headers, struct slice name);

/* The value of the first such field, which is empty if there is none. */
struct slice headers_value(const struct headers *headers, enum header_id id);
struct slice headers_value_named(const struct headers *headers, struct slice name);

/* Another list, of every such field and no other. */
struct headers headers_select(const struct headers *headers, enum header_id id,
                              struct arena *arena);

/* Of a comma-separated value. */
static inline struct slice first_list_item(struct slice list)
{
    return slice_trim(slice_before(list, ','));
}

/* Whether any such field has `token` in its comma-separated list, in any letter case. */
bool headers_have_token(const struct headers *headers, enum header_id id, struct slice token);

/* Adds `name` to Vary, unless that covers it already. */
void headers_vary_by(struct headers *headers, struct arena *arena, struct slice name);

/* These remove every such field. */
void headers_remove(struct headers *headers, enum header_id id);
void headers_remove_named(struct headers *headers, struct slice name);

/* Removes the hop-by-hop fields, those that `Connection` names, and Content-Length. */
void headers_keep_end_to_end(struct headers *headers);

/* Copies a field into a list of trailers, which it makes if `*trailers` is NULL. It leaves out one
 * that is not valid, or that frames or routes a message. */
void trailers_add(struct headers **trailers, struct arena *arena, struct slice name,
                  struct slice value);
