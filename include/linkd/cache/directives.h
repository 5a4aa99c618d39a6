/* Cache-Control (RFC 9111, 5.2), CDN-Cache-Control (RFC 9213) and Surrogate-Control (W3C's Edge
 * Architecture). No I/O; any thread. */
#pragma once

#include "linkd/base/clock.h"
#include "linkd/http/headers.h"

#define UNSTATED ((nanos)-1)

/* What any greater number of seconds stands for (RFC 9111, 1.2.2). */
#define LONGEST_SECONDS ((int64_t)1 << 31)

/* A time that can't be read is 0, and of one that is stated twice the shorter counts. `private`
 * and `no-cache` cover the whole response, even if they name fields. */
struct directives {
    nanos max_age, s_maxage, stale_while_revalidate, stale_if_error, max_stale, min_fresh;
    bool no_store, no_cache, is_private, is_public, must_revalidate, proxy_revalidate;
    bool must_understand;
    bool only_if_cached;
    bool is_targeted; /* they are CDN-Cache-Control's, so Expires does not count either */
};

struct directives request_directives(const struct headers *request);
struct directives response_directives(const struct headers *response);

/* Digits and nothing else, or UNSTATED. */
nanos parse_delta_seconds(struct slice text);

/* Takes the next member off a list, trimmed. A comma inside quotes ends none. */
bool next_member(struct slice *list, struct slice *member);
