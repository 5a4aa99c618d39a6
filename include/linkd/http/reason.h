/* Every way in which a request can fail, declared once. The name is what problem documents, the
 * access log and the metrics show. */
#pragma once

#include <stdint.h>

/* clang-format off */
/* X(ID, name, status, the error type of RFC 9209, what a client is told) */
#define REASONS(X) \
    X(BAD_REQUEST, bad_request, 400, "http_request_error", \
      "The request is malformed or ambiguous.") \
    X(MATCH_LIMIT, match_limit, 400, "http_request_error", \
      "The path is too costly to match against a route's pattern.") \
    X(BAD_PURGE, bad_purge, 400, "http_request_error", \
      "A purge takes url=, prefix= or tag=, and a URL starts with a scheme or a slash.") \
    X(TLS_REQUIRED, tls_required, 400, "http_request_error", \
      "This port speaks HTTPS, and the request was plain HTTP.") \
    X(UNAUTHORIZED, unauthorized, 401, "http_request_denied", \
      "This route needs valid credentials.") \
    X(FORBIDDEN, forbidden, 403, "http_request_denied", \
      "This route does not serve the client's address.") \
    X(CORS_DENIED, cors_denied, 403, "http_request_denied", \
      "This route does not allow that origin, method or header.") \
    X(GUARDS_CONFLICT, guards_conflict, 403, "proxy_configuration_error", \
      "Two routes guard this path, and neither makes the checks of the other.") \
    X(CERTIFICATE_REQUIRED, certificate_required, 403, "http_request_denied", \
      "This route needs a client certificate.") \
    X(NO_ROUTE, no_route, 404, "destination_not_found", \
      "No route matches this host and path.") \
    X(METHOD_NOT_ALLOWED, method_not_allowed, 405, "http_request_error", \
      "The route does not take this method.") \
    X(CLIENT_TIMEOUT, client_timeout, 408, "http_request_error", \
      "The client was too slow.") \
    X(BODY_TOO_LARGE, body_too_large, 413, "http_request_error", \
      "The request body is larger than this route allows.") \
    X(TARGET_TOO_LONG, target_too_long, 414, "http_request_error", \
      "The request target is too long.") \
    X(EXPECTATION_FAILED, expectation_failed, 417, "http_request_error", \
      "The only expectation that can be met is 100-continue.") \
    X(RATE_LIMITED, rate_limited, 429, "http_request_denied", \
      "Requests are coming faster than this route allows.") \
    X(HEAD_TOO_LARGE, head_too_large, 431, "http_request_error", \
      "The request's header fields are too large or too many.") \
    X(CLIENT_CLOSED, client_closed, 499, "http_request_error", \
      "The client left before it had its answer.") \
    X(UPGRADE_VIA_PROXY, upgrade_via_proxy, 501, "proxy_configuration_error", \
      "The upstream is behind a proxy, through which no upgrade can go.") \
    X(GRPC_VIA_PROXY, grpc_via_proxy, 501, "proxy_configuration_error", \
      "The upstream is behind a proxy, through which no gRPC call can go.") \
    X(UPSTREAM_REFUSED, upstream_refused, 502, "connection_refused", \
      "No connection to the upstream could be made.") \
    X(UPSTREAM_UNRESOLVED, upstream_unresolved, 502, "dns_error", \
      "No server of the upstream was found.") \
    X(UPSTREAM_DRAINING, upstream_draining, 502, "destination_unavailable", \
      "Every server of the upstream is draining.") \
    X(UPSTREAM_TLS, upstream_tls, 502, "tls_protocol_error", \
      "No trusted TLS connection to the upstream could be made.") \
    X(UPSTREAM_CLOSED, upstream_closed, 502, "connection_terminated", \
      "The upstream closed the connection before its answer was complete.") \
    X(UPSTREAM_CANCELLED, upstream_cancelled, 502, "http_response_incomplete", \
      "The upstream cancelled the request.") \
    X(UPSTREAM_INVALID, upstream_invalid, 502, "http_protocol_error", \
      "The upstream's answer was not valid HTTP.") \
    X(QUEUE_FULL, queue_full, 503, "connection_limit_reached", \
      "Every slot is taken and the queue is full.") \
    X(OVERLOADED, overloaded, 503, "connection_limit_reached", \
      "The upstream is overloaded, and could not have answered in time.") \
    X(BUFFERS_FULL, buffers_full, 503, "proxy_internal_error", \
      "The gateway has no memory to spare for a request of this size.") \
    X(SPOOL_FULL, spool_full, 503, "proxy_internal_error", \
      "The gateway has no disk space to spare for an upload of unknown length.") \
    X(SPOOL_FAILED, spool_failed, 503, "proxy_internal_error", \
      "The gateway could not store an upload of unknown length.") \
    X(KEYS_UNAVAILABLE, keys_unavailable, 503, "proxy_internal_error", \
      "The gateway could not fetch the keys by which it checks tokens.") \
    X(DRAINING, draining, 503, "proxy_internal_error", \
      "The gateway is shutting down.") \
    X(DEADLINE_IN_QUEUE, deadline_in_queue, 504, "http_response_timeout", \
      "The deadline passed before the request could be sent.") \
    X(DEADLINE_UPSTREAM, deadline_upstream, 504, "http_response_timeout", \
      "The deadline passed while the upstream had the request.") \
    X(CONNECT_TIMEOUT, connect_timeout, 504, "connection_timeout", \
      "The upstream did not accept a connection in time.") \
    X(NOT_CACHED, not_cached, 504, "proxy_internal_response", \
      "The request asked only for a cached response, and there is none.") \
    X(IDLE_TIMEOUT, idle_timeout, 504, "connection_read_timeout", \
      "The stream carried nothing for too long.")

enum reason {
    REASON_NONE, /* nothing failed */
#define X(ID, name, status, proxy_error, detail) REASON_##ID,
    REASONS(X)
#undef X
    REASON_COUNT
};
/* clang-format on */

struct reason_info {
    const char *name, *proxy_error, *detail;
    uint16_t status;
};

/* REASON_NONE has the name "" and the status 0. */
const struct reason_info *reason_info(enum reason reason);
