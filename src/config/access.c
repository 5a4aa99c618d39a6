#include "access.h"

#include "reader.h"

#include "linkd/http/escapes.h"
#include "linkd/http/headers.h"

#include <ctype.h>
#include <inttypes.h>

/* allow and deny */

/* So that a typo in an address is named as one, and not as a file that is missing. */
static bool is_meant_as_network(struct slice text)
{
    const struct slice first = slice_upto(text, strcspn(text.at, "/ ,-"));
    const bool is_numeric = strspn(text.at, "0123456789.*") >= first.len;
    return slice_has(first, ':') || (is_numeric && isdigit((unsigned char)text.at[0]));
}

static fault normalise_clients(struct scalar *in)
{
    if (!proxy_type.normalise(in))
        return NULL;
    if (slice_equal_nocase(in->text, SLICE("all")) || slice_equal(in->text, SLICE("*")))
        return "is not needed: `allow` refuses everyone whom it does not name";
    return is_meant_as_network(in->text) ? "is not one network" : file_type.normalise(in);
}

/* rate_limit */

struct rate {
    uint64_t count;
    nanos period;
    const char *unit;
};

/* nginx writes 10r/s. */
static fault parse_rate(struct slice text, struct rate *rate)
{
    static const struct {
        const char *spellings[3];
        nanos period;
    } units[] = {{{"s", "sec", "second"}, SECOND},
                 {{"m", "min", "minute"}, MINUTE},
                 {{"h", "hr", "hour"}, HOUR}};

    const size_t slash = slice_find(text, '/');
    struct slice count = slice_trim(slice_upto(text, slash));
    const struct slice unit = slice_trim(slice_from(text, slash + 1));
    count.len -= count.len && count.at[count.len - 1] == 'r';
    if (!slice_to_u64(slice_trim(count), &rate->count))
        return "does not start with a whole number";
    if (rate->count == 0 || rate->count > RATE_MAX_COUNT)
        return rate->count ? "is too large" : "would admit nobody";

    for (size_t i = 0; i < COUNT_OF(units); i++) {
        *rate = (struct rate){rate->count, units[i].period, units[i].spellings[0]};
        for (size_t j = 0; j < COUNT_OF(units[i].spellings); j++)
            if (slice_equal_nocase(unit, slice_of(units[i].spellings[j])))
                return NULL;
    }
    return unit.len ? "has an unknown unit" : "has no unit";
}

static fault normalise_rate(struct scalar *in)
{
    struct rate rate;
    const fault found = parse_rate(in->text, &rate);
    if (!found)
        in->text = arena_printf(in->scratch, "%" PRIu64 "/%s", rate.count, rate.unit);
    return found;
}

bool finish_rate_limit(struct reader *reader, const struct origin *origin, void *section)
{
    struct rate_limit_settings *limit = section;
    struct rate rate;
    ASSERT(!parse_rate(slice_of(limit->rate), &rate));
    limit->interval = rate.period / (nanos)rate.count;
    if (limit->burst == 0)
        limit->burst = (unsigned)rate.count;
    return limit->burst <= DURATION_MAX / (uint64_t)limit->interval ||
           refuse_at(reader, origin, "a burst of %u would take over a year to earn at %s",
                     limit->burst, limit->rate);
}

bool limit_has_no_header(const void *section)
{
    return ((const struct limit_key_settings *)section)->header == NULL;
}

/* rate_limit_store */

enum { REDIS_PORT = 6379 };

/* NULL if it is empty. */
static const char *unescape(struct slice text, struct arena *arena)
{
    char *const start = arena_text(arena, text.len + 1), *end = start;
    while (text.len)
        *end++ = url_char_take(&text).value;
    *end = '\0';
    return end > start ? start : NULL;
}

/* redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE] */
static fault parse_store_url(const struct scalar *in, struct store_settings *store,
                             struct arena *arena)
{
    store->tls = slice_starts_with_nocase(in->text, SLICE("rediss://"));
    if (!store->tls && !slice_starts_with_nocase(in->text, SLICE("redis://")))
        return "does not start with redis:// or rediss://";
    struct slice rest = slice_from(in->text, strlen("redis://") + store->tls);
    struct slice authority = slice_upto(rest, strcspn(rest.at, "/?"));
    rest = slice_from(rest, authority.len + 1);
    uint64_t number;
    if (rest.len && !slice_to_u64(rest, &number))
        return "has more than a database's number after its host (a password needs %-escapes, "
               "unless it is given as `password`)";
    store->database = unescape(rest, arena);

    const char *at_sign = memrchr(authority.at, '@', authority.len);
    if (at_sign) {
        const struct slice userinfo = slice_upto(authority, (size_t)(at_sign - authority.at));
        const size_t colon = slice_find(userinfo, ':');
        store->user = unescape(slice_upto(userinfo, colon), arena);
        store->secret = unescape(slice_from(userinfo, colon + 1), arena);
        authority = slice_from(authority, userinfo.len + 1);
    }
    const struct authority parts = authority_split(authority);
    store->host = arena_copy(arena, host_without_brackets(parts.host)).at;
    store->port = slice_to_u64(parts.port, &number) ? (uint16_t)number : REDIS_PORT;
    return authority_type.normalise(
        &(struct scalar){arena_copy(in->scratch, authority), in->folder, in->scratch});
}

static fault normalise_store_url(struct scalar *in)
{
    return parse_store_url(in, &(struct store_settings){0}, in->scratch);
}

bool finish_store(struct reader *reader, const struct origin *origin, void *section)
{
    struct store_settings *store = section;
    const struct scalar url = {slice_of(store->url), reader->folder, &reader->scratch};
    ASSERT(!parse_store_url(&url, store, &reader->config->arena));
    if (store->secret && store->password)
        return refuse_at(reader, origin, "has a password in its url too; give one");
    if (store->password)
        store->secret = store->password;
    return store->secret || !store->user ||
           refuse_at(
               reader, origin,
               "has a user but no password; a password alone is written redis://:PASSWORD@HOST");
}

bool store_has_tls(const void *section)
{
    return ((const struct store_settings *)section)->tls;
}

/* cors */

static bool is_default_port(struct slice scheme, struct slice port)
{
    return (slice_equal(scheme, SLICE("http")) && slice_equal(port, SLICE("80"))) ||
           (slice_equal(scheme, SLICE("https")) && slice_equal(port, SLICE("443")));
}

/* Any scheme will do, since applications have their own, as capacitor://localhost. */
static fault normalise_web_origin(struct scalar *in)
{
    const struct slice text = in->text = arena_copy_lower(in->scratch, slice_trim(in->text));
    if (slice_equal(text, SLICE("*")))
        return NULL;
    if (slice_equal(text, SLICE("null")))
        return "is an origin that any page can take on";
    const struct slice scheme = slice_before(text, ':');
    if (!is_token(scheme) || slice_has(scheme, '*') ||
        !slice_starts_with(slice_from(text, scheme.len), SLICE("://")))
        return "has no scheme";

    const struct slice rest = slice_from(text, scheme.len + strlen("://"));
    const struct slice authority = slice_before(rest, '/');
    if (rest.len > authority.len + 1)
        return "has a path";
    const size_t wildcard = slice_starts_with(authority, SLICE("*.")) ? strlen("*.") : 0;
    struct scalar fixed = *in;
    fixed.text = arena_copy(in->scratch, slice_from(authority, wildcard));
    if (slice_has(fixed.text, '*'))
        return "has a * that is not the whole first part of the host";

    const struct authority parts = authority_split(authority);
    in->text = ARENA_JOIN(in->scratch, scheme, SLICE("://"),
                          is_default_port(scheme, parts.port) ? parts.host : authority);
    return authority_type.normalise(&fixed);
}

static fault normalise_cors_header(struct scalar *in)
{
    if (slice_equal(in->text, SLICE("*")))
        return "is not a name (leave `headers` out to allow any, and list those to expose)";
    return is_token(in->text) ? NULL : "is not one name (a list is written [A, B])";
}

bool finish_cors(struct reader *reader, const struct origin *origin, void *section)
{
    const struct cors_settings *cors = section;
    for (size_t i = 0; i < cors->origins.count; i++) {
        if (strcmp(cors->origins.items[i], "*") != 0)
            continue;
        if (cors->credentials)
            return refuse_at(reader, origin,
                             "the origin * with credentials would let any site act as your users; "
                             "name the origins");
        if (cors->origins.count > 1)
            return refuse_at(reader, origin, "the origin * takes in all others; give it alone");
    }
    return true;
}

/* auth */

static fault normalise_realm(struct scalar *in)
{
    return strpbrk(in->text.at, "\"\\") ? "has a quote or a backslash" : label_type.normalise(in);
}

static fault normalise_key_source(struct scalar *in)
{
    return slice_contains(in->text, SLICE("://")) ? source_url_type.normalise(in)
                                                  : file_type.normalise(in);
}

bool jwt_fetches_keys(const void *section)
{
    return !names_a_file(((const struct jwt_settings *)section)->jwks);
}

bool jwt_fetches_by_tls(const void *section)
{
    const struct jwt_settings *jwt = section;
    return slice_starts_with_nocase(slice_of(jwt->jwks), SLICE("https://"));
}

const struct type store_url_type = {
    TEXT_TYPE(normalise_store_url, "redis://HOST:PORT or rediss://HOST:PORT"), .is_url = true};
const struct type clients_type = {
    TEXT_TYPE(normalise_clients,
              "an IP address, a network such as 10.0.0.0/8, unix, or the path of a file of them"),
    .is_watched = true};
const struct type rate_type = {TEXT_TYPE(normalise_rate, "a count per s, m or h, such as 10/s")};
const struct type web_origin_type = {TEXT_TYPE(
    normalise_web_origin, "an origin such as https://example.com or https://*.example.com, or *")};
const struct type cors_header_type = {TEXT_TYPE(normalise_cors_header, "a header's name")};
const struct type realm_type = {TEXT_TYPE(normalise_realm, "one line of up to 256 bytes")};
const struct type key_source_type = {
    TEXT_TYPE(normalise_key_source, "a file's path, or an http or https URL"), .is_url = true,
    .is_watched = true};
