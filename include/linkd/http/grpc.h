/* What gRPC adds to HTTP: its statuses, its timeouts and its media type. */
#pragma once

#include "linkd/base/clock.h"
#include "linkd/http/message.h"

/* clang-format off */
/* In the order of their numbers. X(ID, the equivalent in HTTP, as google.rpc.Code gives it) */
#define GRPC_STATUSES(X) \
    X(OK, 200) \
    X(CANCELLED, 499) \
    X(UNKNOWN, 500) \
    X(INVALID_ARGUMENT, 400) \
    X(DEADLINE_EXCEEDED, 504) \
    X(NOT_FOUND, 404) \
    X(ALREADY_EXISTS, 409) \
    X(PERMISSION_DENIED, 403) \
    X(RESOURCE_EXHAUSTED, 429) \
    X(FAILED_PRECONDITION, 400) \
    X(ABORTED, 409) \
    X(OUT_OF_RANGE, 400) \
    X(UNIMPLEMENTED, 501) \
    X(INTERNAL, 500) \
    X(UNAVAILABLE, 503) \
    X(DATA_LOSS, 500) \
    X(UNAUTHENTICATED, 401)

enum grpc_status {
#define X(ID, http_status) GRPC_##ID,
    GRPC_STATUSES(X)
#undef X
    GRPC_NONE, /* which is also their count */
};
/* clang-format on */

#define GRPC_MEDIA_TYPE "application/grpc"

struct grpc_status_info {
    const char *name;
    uint16_t http_status;
};

const struct grpc_status_info *grpc_status_info(enum grpc_status status);

/* GRPC_NONE if they have no grpc-status. A number that gRPC lacks is GRPC_UNKNOWN. */
enum grpc_status grpc_status_in(const struct headers *fields);

/* How one of linkd's own failures reaches a gRPC client: the status, and the fields that say so. */
enum grpc_status grpc_status_of_reason(enum reason reason);
void grpc_describe_failure(struct headers *fields, struct arena *arena, enum reason reason);

/* By its method and its Content-Type. gRPC-Web is plain HTTP, and so is not one. */
bool is_grpc_call(struct slice method, const struct headers *headers);

/* The value of grpc-timeout. The first gives NEVER for one that is malformed, or is years. The
 * second rounds up. */
nanos grpc_timeout_parse(struct slice text);
struct slice grpc_timeout_format(nanos timeout, struct arena *arena);
