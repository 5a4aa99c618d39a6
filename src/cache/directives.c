#include "linkd/cache/directives.h"

static const struct directives none = {
    .max_age = UNSTATED,
    .s_maxage = UNSTATED,
    .stale_while_revalidate = UNSTATED,
    .stale_if_error = UNSTATED,
    .max_stale = UNSTATED,
    .min_fresh = UNSTATED,
};

/* clang-format off */
#define TIME(name, member) {SLICE_INIT(name), offsetof(struct directives, member), true}
#define FLAG(name, member) {SLICE_INIT(name), offsetof(struct directives, member), false}
/* clang-format on */

static const struct directive {
    struct slice name;
    size_t offset;
    bool is_time;
} known[] = {
    TIME("max-age", max_age),
    TIME("s-maxage", s_maxage),
    TIME("stale-while-revalidate", stale_while_revalidate),
    TIME("stale-if-error", stale_if_error),
    TIME("max-stale", max_stale),
    TIME("min-fresh", min_fresh),
    FLAG("no-store", no_store),
    FLAG("no-cache", no_cache),
    FLAG("private", is_private),
    FLAG("public", is_public),
    FLAG("must-revalidate", must_revalidate),
    FLAG("proxy-revalidate", proxy_revalidate),
    FLAG("must-understand", must_understand),
    FLAG("only-if-cached", only_if_cached),
};

nanos parse_delta_seconds(struct slice text)
{
    int64_t seconds = 0;
    for (size_t i = 0; i < text.len; i++) {
        if (text.at[i] < '0' || text.at[i] > '9')
            return UNSTATED;
        seconds = MIN(seconds * 10 + (text.at[i] - '0'), LONGEST_SECONDS);
    }
    return text.len ? seconds * SECOND : UNSTATED;
}

/* A quote that is never closed hides nothing, since what follows it may be `private`. Passing one
 * leaves the rest in pairs, as an escape counts outside quotes too, so no list is read thrice. */
bool next_member(struct slice *list, struct slice *member)
{
    if (list->len == 0)
        return false;
    bool is_quoted = false;
    size_t end = 0, first_quote = list->len;
    for (; end < list->len && (is_quoted || list->at[end] != ','); end++) {
        if (list->at[end] == '"') {
            is_quoted = !is_quoted;
            first_quote = MIN(first_quote, end);
        } else if (list->at[end] == '\\' && end + 1 < list->len && list->at[end + 1] != ',') {
            end++;
        }
    }
    if (is_quoted)
        end = first_quote;
    *member = slice_trim(slice_upto(*list, end));
    *list = slice_from(*list, end + 1);
    return true;
}

/* People also write `private; max-age=60` and `no-store no-cache`. */
static struct slice name_of(struct slice member)
{
    size_t len = 0;
    while (len < member.len && !strchr("=; \t", member.at[len]))
        len++;
    return slice_upto(member, len);
}

static const struct directive *identify(struct slice name)
{
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (slice_equal_nocase(name, known[i].name))
            return &known[i];
    return NULL;
}

/* `rest` is all that follows its name. */
static void apply(struct directives *all, const struct directive *directive, struct slice rest)
{
    void *member = (char *)all + directive->offset;
    if (!directive->is_time) {
        *(bool *)member = true;
        return;
    }
    nanos *time = member, stated = 0;
    if (slice_starts_with(rest, SLICE("=")))
        stated = MAX(parse_delta_seconds(slice_unquote(slice_from(rest, 1))), 0);
    else if (time == &all->max_stale && rest.len == 0)
        stated = NEVER;
    *time = *time == UNSTATED ? stated : MIN(*time, stated);
}

static struct directives read_cache_control(const struct headers *headers)
{
    struct directives all = none;
    HEADERS_FOR_EACH (header, headers) {
        if (header->id != HEADER_CACHE_CONTROL)
            continue;
        for (struct slice list = header->value, member; next_member(&list, &member);) {
            const struct slice name = name_of(member), rest = slice_from(member, name.len);
            const struct directive *directive = identify(name);
            if (directive)
                apply(&all, directive, rest);
            /* What follows a wrong separator can't be read, and may have been a prohibition. */
            all.no_store |= rest.len && rest.at[0] != '=';
        }
    }
    return all;
}

struct directives request_directives(const struct headers *request)
{
    return read_cache_control(request);
}

/* Of a dictionary (RFC 8941, 3.2). */
static bool is_key(struct slice name)
{
    for (size_t i = 0; i < name.len; i++) {
        const char c = name.at[i];
        if (!(c >= 'a' && c <= 'z') && c != '*' && !(i > 0 && strchr("0123456789_-.", c)))
            return false;
    }
    return name.len > 0;
}

/* False if the member makes the whole field invalid. */
static bool read_targeted(struct directives *all, struct slice member)
{
    const struct slice name = name_of(member);
    const struct slice rest = slice_from(slice_before(member, ';'), name.len);
    if (!is_key(name) || (rest.len && rest.at[0] != '='))
        return false;
    const struct directive *directive = identify(name);
    if (directive && directive->is_time && parse_delta_seconds(slice_from(rest, 1)) == UNSTATED)
        return false;
    if (directive && !slice_equal(rest, SLICE("=?0")))
        apply(all, directive, rest);
    return true;
}

/* It can set the lifetime or forbid storing, and lifts no ban. A directive with a `;` names some
 * other surrogate, and what follows a `+` is a grace period. */
static struct directives with_surrogate_control(struct directives all,
                                                const struct headers *headers)
{
    HEADERS_FOR_EACH (header, headers) {
        if (!slice_equal_nocase(header->name, SLICE("Surrogate-Control")))
            continue;
        for (struct slice list = header->value, member; next_member(&list, &member);) {
            const struct slice seconds = slice_from(slice_before(member, '+'), strlen("max-age="));
            all.no_store |= slice_equal_nocase(member, SLICE("no-store"));
            if (!slice_starts_with_nocase(member, SLICE("max-age=")) || slice_has(member, ';'))
                continue;
            all.max_age = MAX(parse_delta_seconds(seconds), 0);
            if (all.s_maxage != UNSTATED)
                all.s_maxage = all.max_age;
        }
    }
    return all;
}

struct directives response_directives(const struct headers *response)
{
    struct directives targeted = none;
    HEADERS_FOR_EACH (header, response) {
        if (!slice_equal_nocase(header->name, SLICE("CDN-Cache-Control")))
            continue;
        for (struct slice list = header->value, member; next_member(&list, &member);) {
            if (!read_targeted(&targeted, member))
                return read_cache_control(response);
            targeted.is_targeted = true;
        }
    }
    return targeted.is_targeted ? targeted
                                : with_surrogate_control(read_cache_control(response), response);
}
