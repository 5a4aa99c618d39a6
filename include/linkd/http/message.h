/* Requests and responses, as values that are the same for every protocol.
 *
 * Their headers are valid and end-to-end. Framing is in `body_length` and never among them, so
 * nothing that a peer sent can frame a message that linkd writes. */
#pragma once

#include "linkd/http/headers.h"
#include "linkd/http/reason.h"

#define BODY_ABSENT ((int64_t)-1)  /* no length was declared, and there is no body */
#define BODY_UNSIZED ((int64_t)-2) /* a body whose length is known only at its end */

enum http_version { HTTP_1_1, HTTP_1_0, HTTP_2 };

struct request {
    enum http_version version;
    struct slice method;
    struct slice target;    /* the path and query, byte for byte, or `*` */
    struct slice path;      /* the target up to its `?` */
    struct slice host;      /* as sent, port and all; only HTTP/1.0 may leave it empty */
    struct headers headers; /* without Host and Expect */
    struct slice upgrade; /* the protocols to offer the upstream, as Upgrade lists them, or empty */
    int64_t body_length;
    bool keep_alive; /* the client would send another request on this connection */
    bool expects_continue;
    bool takes_trailers; /* it said so, in TE */
    bool is_grpc;
    struct headers *trailers; /* NULL until the body's end, and then if it has none */
};

struct response {
    uint16_t status;
    struct slice phrase; /* if empty, the usual one for the status */
    struct headers headers;

    /* For HEAD and 304, the length that the body would have had, or BODY_ABSENT. */
    int64_t body_length;
};

/* The limits on one message head. */
struct head_limits {
    size_t bytes, fields;
};

/* Completes a request whose version, method, target and raw headers a protocol has filled in.
 * HTTP/2 also sets `host` to its :authority, and `body_length` to BODY_UNSIZED if DATA follows.
 * It applies the rules that all protocols share, and says why if the request breaks one. */
enum reason request_validate(struct request *request, struct arena *arena);

/* What raw headers say of the body. False if that is ambiguous, or a coding other than chunked. */
bool declared_body_length(const struct headers *headers, enum http_version version,
                          int64_t *length);

/* Whether it only reads. */
bool method_is_safe(struct slice method);
bool method_is_idempotent(struct slice method);

/* Whether any bytes of a body may follow its head. */
bool request_has_body(const struct request *request);

/* False for any response to HEAD, and for 1xx, 204 and 304. */
bool response_has_body(const struct response *response, struct slice method);

/* The Content-Length to send with it, or BODY_ABSENT for none. */
int64_t response_content_length(const struct response *response, struct slice method);

/* The type and subtype of its Content-Type, without parameters; empty if it has none. */
struct slice response_media_type(const struct response *response);

/* A tunnel or an event stream, which is not expected to end. */
bool response_is_endless(const struct response *response);

/* Empty for a status that has no registered phrase. */
struct slice status_phrase(uint16_t status);
