/* What a shared cache may store, and when it may use that (RFC 9111, RFC 5861). Where they leave a
 * choice, the one that can't leak is taken. No I/O and no clock; any thread. */
#pragma once

#include "linkd/cache/directives.h"
#include "linkd/http/message.h"

/* How much a request tells the upstream of who sent it. */
enum privacy {
    PRIVACY_ANONYMOUS,
    PRIVACY_PERSONAL,   /* a cookie, a key or an identity */
    PRIVACY_AUTHORIZED, /* Authorization */
};

/* How a response came about. */
struct provenance {
    enum privacy privacy;
    nanos default_ttl;
    nanos sent_at, received_at;
    time_t date; /* by the wall clock, when it was received */
};

/* How long a stored response is fresh, when it may be served stale, and to whom. */
struct freshness {
    nanos born_at; /* when its age was 0 */
    nanos lifetime;
    nanos while_revalidating, if_error; /* for so long after that, or UNSTATED */
    enum privacy most_private;          /* of the requests that it may answer */
    bool is_public; /* it is for any identity, and not only the one that asked */
    bool always_validates;
    bool is_never_stale;         /* must-revalidate */
    bool needs_stale_permission; /* only as the response itself allows */
};

/* Whether the response to a GET may be stored. It gives `freshness` in either case. */
bool response_assess(const struct response *response, const struct provenance *provenance,
                     struct freshness *freshness);

/* From the most usable to the least. */
enum usability {
    USABLE_NOW,
    USABLE_WHILE_REFRESHING,
    USABLE_UNDER_LOAD, /* or on failure */
    USABLE_ON_FAILURE,
    USABLE_IF_VALIDATED,
};

enum usability freshness_usability(const struct freshness *freshness,
                                   const struct directives *request, nanos stale_on_failure,
                                   nanos now);

/* Whether a response that is usable on failure stands in for one with this status. */
bool freshness_covers_status(const struct freshness *freshness, uint16_t status);

/* Whether one fetch of it can answer several requests. */
static inline bool freshness_allows_sharing(const struct freshness *freshness)
{
    return !freshness->always_validates &&
           (freshness->lifetime > 0 || freshness->while_revalidating > 0);
}

/* The head to store: without the fields that are for one client or one moment, and with a Date. */
struct response head_to_store(const struct response *response, time_t date, struct arena *arena);

/* A stored head as a 304, or a 200 to HEAD, leaves it. It has the update's Age, and no cookie. */
struct response head_updated(const struct response *stored, const struct response *update,
                             struct arena *arena);

/* Whether a 200 to HEAD describes the stored response (RFC 9111, 4.3.5). */
bool head_describes(const struct response *head, const struct response *stored, uint64_t length);

/* Puts the stored response's validators, if there is one, in place of the client's conditions. */
void request_revalidate(struct headers *request, const struct response *stored,
                        struct arena *arena);

/* The request fields that select a response, as a list in lower case. */
struct slice vary_names(const struct headers *response, struct arena *arena);

/* A request's values for those, as text that is equal for requests that match. */
struct slice vary_values(struct slice names, const struct headers *request, struct arena *arena);

/* Whether the request's conditions make a 304 of a stored response. */
bool request_is_unmodified(const struct headers *request, const struct response *stored);

/* Leaves the fields that a 304 carries. */
void head_make_unmodified(struct response *head);

struct byte_range {
    uint64_t from, to; /* `to` is the first that is left out */
};

/* Makes a 206 or a 416 of a 200 with a length, if the request asks for one range, and returns the
 * bytes to send. Several ranges get the whole, as RFC 9110 allows. */
struct byte_range head_apply_range(struct response *head, const struct headers *request,
                                   struct arena *arena);
