/* Whether a response is stored, for how long it is fresh, and what may be done once it is not. */
#include "linkd/cache/rules.h"

#include "fields.h"

/* A guess is this fraction of the time since the last change (RFC 9111, 4.2.2). */
#define GUESS_DIVISOR 10
#define LONGEST_GUESS (24 * HOUR)

/* Matching a request costs a pass over its fields for each. */
#define MOST_VARY_NAMES 32

static bool is_among(uint16_t status, const uint16_t *list)
{
    while (*list && *list != status)
        list++;
    return *list != 0;
}

/* RFC 9110, 15.1. */
static bool is_cacheable_by_default(uint16_t status)
{
    static const uint16_t list[] = {200, 203, 204, 300, 301, 308, 404, 405, 410, 414, 501, 0};
    return is_among(status, list);
}

/* These answer something in the request that is outside the key, or RFC 6585 forbids it. */
static bool is_about_one_request(uint16_t status)
{
    static const uint16_t list[] = {206, 304, 401, 406, 407, 408, 411, 412, 413,
                                    415, 416, 417, 421, 428, 429, 431, 511, 0};
    return status < 200 || is_among(status, list);
}

static nanos seconds_between(time_t from, time_t to)
{
    return MIN(MAX(to - from, 0), LONGEST_SECONDS) * SECOND;
}

/* RFC 9111, 4.2.3. Of a list of ages the first counts, and one that can't be read does not (5.1).
 */
static nanos initial_age(const struct headers *headers, time_t date,
                         const struct provenance *provenance)
{
    const nanos stated = parse_delta_seconds(first_list_item(headers_value(headers, HEADER_AGE)));
    const nanos corrected = MAX(stated, 0) + provenance->received_at - provenance->sent_at;
    return MAX(seconds_between(date, provenance->date), corrected);
}

static nanos stated_lifetime(const struct headers *headers, const struct directives *said,
                             time_t date)
{
    if (said->s_maxage != UNSTATED)
        return said->s_maxage;
    if (said->max_age != UNSTATED || said->is_targeted)
        return said->max_age;
    nanos lifetime = UNSTATED;
    HEADERS_FOR_EACH (header, headers) {
        time_t expires;
        if (header->id != HEADER_EXPIRES)
            continue;
        if (lifetime != UNSTATED || !http_date_parse(header->value, &expires))
            return 0;
        lifetime = seconds_between(date, expires);
    }
    return lifetime;
}

static nanos guessed_lifetime(const struct headers *headers, time_t date, nanos default_ttl)
{
    time_t modified;
    if (default_ttl > 0 || !field_date(headers, HEADER_LAST_MODIFIED, &modified))
        return default_ttl;
    return MIN(seconds_between(modified, date) / GUESS_DIVISOR, LONGEST_GUESS);
}

static bool can_be_matched(const struct headers *headers)
{
    size_t names = 0;
    HEADERS_FOR_EACH (header, headers) {
        struct slice list = header->id == HEADER_VARY ? header->value : SLICE("");
        for (struct slice name; slice_next(&list, ',', &name); names++) {
            name = slice_trim(name);
            if (slice_has(name, '*') || (name.len && !is_token(name)))
                return false;
        }
    }
    return names <= MOST_VARY_NAMES;
}

static bool varies_by_cookie(const struct headers *headers)
{
    HEADERS_FOR_EACH (header, headers) {
        struct slice list = header->id == HEADER_VARY ? header->value : SLICE("");
        for (struct slice name; slice_next(&list, ',', &name);)
            if (slice_equal_nocase(slice_trim(name), SLICE("Cookie")))
                return true;
    }
    return false;
}

static bool is_forbidden(const struct response *response, const struct directives *said)
{
    const bool is_understood = status_phrase(response->status).len > 0;
    if (said->must_understand ? !is_understood : said->no_store)
        return true;
    return said->is_private || is_about_one_request(response->status) ||
           response_is_endless(response) || !can_be_matched(&response->headers);
}

static enum privacy most_private(const struct directives *said, bool is_guessed)
{
    if (is_guessed)
        return PRIVACY_ANONYMOUS;
    const bool is_allowed = said->is_public || said->must_revalidate || said->s_maxage != UNSTATED;
    return is_allowed ? PRIVACY_AUTHORIZED : PRIVACY_PERSONAL; /* RFC 9111, 3.5 */
}

bool response_assess(const struct response *response, const struct provenance *provenance,
                     struct freshness *freshness)
{
    const struct headers *headers = &response->headers;
    const struct directives said = response_directives(headers);
    time_t date = provenance->date;
    field_date(headers, HEADER_DATE, &date);
    const nanos stated = stated_lifetime(headers, &said, date);
    const bool is_guessed = stated == UNSTATED;
    *freshness = (struct freshness){
        .born_at = provenance->received_at - initial_age(headers, date, provenance),
        .lifetime = is_guessed ? guessed_lifetime(headers, date, provenance->default_ttl) : stated,
        .while_revalidating = said.stale_while_revalidate,
        .if_error = said.stale_if_error,
        .most_private = most_private(&said, is_guessed),
        .is_public = said.is_public || said.s_maxage != UNSTATED,
        .always_validates = said.no_cache,
        .is_never_stale = said.must_revalidate || said.proxy_revalidate,
    };
    freshness->needs_stale_permission =
        said.s_maxage != UNSTATED || freshness->lifetime == 0 || response->status >= 500;

    if (is_forbidden(response, &said) || provenance->privacy > freshness->most_private)
        return false;
    if (is_guessed && !said.is_public && !is_cacheable_by_default(response->status))
        return false;
    /* A page that comes with a cookie often holds a token that belongs to it. Vary would
     * match such a page by the cookies that came before, which all newcomers have in common. */
    if (headers_find(headers, HEADER_SET_COOKIE) &&
        (is_guessed || !freshness->is_public || varies_by_cookie(headers)))
        return false;
    if (freshness_allows_sharing(freshness))
        return true;
    /* Pages for one user are often marked only as never fresh, and with a date that all share. */
    return (provenance->privacy == PRIVACY_ANONYMOUS || freshness->is_public) &&
           (freshness->if_error > 0 || headers_find(headers, HEADER_ETAG) ||
            headers_find(headers, HEADER_LAST_MODIFIED));
}

static nanos failure_window(const struct freshness *freshness, const struct directives *request,
                            nanos stale_on_failure)
{
    if (freshness->if_error != UNSTATED || freshness->needs_stale_permission)
        return freshness->if_error;
    return MAX(stale_on_failure, request->stale_if_error);
}

enum usability freshness_usability(const struct freshness *freshness,
                                   const struct directives *request, nanos stale_on_failure,
                                   nanos now)
{
    const nanos age = MAX(now - freshness->born_at, 0), staleness = age - freshness->lifetime;
    const bool is_young_enough =
        (request->max_age == UNSTATED || age < request->max_age) &&
        (request->min_fresh == UNSTATED || -staleness >= request->min_fresh);
    if (freshness->always_validates || request->no_cache)
        return USABLE_IF_VALIDATED;
    if (staleness < 0)
        return is_young_enough ? USABLE_NOW : USABLE_ON_FAILURE;
    if (freshness->is_never_stale)
        return USABLE_IF_VALIDATED;
    if (is_young_enough && staleness < request->max_stale && !freshness->needs_stale_permission)
        return USABLE_NOW;

    const bool takes_stale = request->max_age == UNSTATED && request->min_fresh == UNSTATED &&
                             request->max_stale == UNSTATED;
    if (takes_stale && staleness < freshness->while_revalidating)
        return USABLE_WHILE_REFRESHING;
    if (staleness < failure_window(freshness, request, stale_on_failure))
        return takes_stale ? USABLE_UNDER_LOAD : USABLE_ON_FAILURE;
    return USABLE_IF_VALIDATED;
}

bool freshness_covers_status(const struct freshness *freshness, uint16_t status)
{
    return (status >= 502 && status <= 504) || (status == 500 && freshness->if_error > 0);
}
