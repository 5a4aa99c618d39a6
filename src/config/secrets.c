#include "secrets.h"

#include "linkd/base/chain.h"

#include <ctype.h>
#include <stdlib.h>

/* The offset of the first `${`, or text.len. */
static size_t find_opening(struct slice text)
{
    const char *found = memmem(text.at, text.len, "${", 2);
    return found ? (size_t)(found - text.at) : text.len;
}

static bool is_escaped(struct slice text, size_t opening)
{
    return opening > 0 && text.at[opening - 1] == '$';
}

static bool is_variable_name(struct slice name)
{
    for (size_t i = 0; i < name.len; i++)
        if (!isalnum((unsigned char)name.at[i]) && name.at[i] != '_')
            return false;
    return name.len > 0 && !isdigit((unsigned char)name.at[0]);
}

static bool expand_into(struct chain *out, struct slice rest, struct arena *arena, size_t *room,
                        struct error *error)
{
    for (size_t at; (at = find_opening(rest)) < rest.len;) {
        const bool escaped = is_escaped(rest, at);
        chain_append(out, slice_upto(rest, at));
        rest = slice_from(rest, at + 2);
        if (escaped) {
            chain_append(out, SLICE("{"));
            continue;
        }

        const struct slice name = slice_before(rest, '}');
        if (name.len == rest.len || !is_variable_name(name))
            return error_set(error, "expected ${NAME}, with only letters, digits and _ in the "
                                    "name; write $${ for a literal ${");
        const char *value = getenv(arena_copy(arena, name).at);
        if (!value)
            return error_set(error, "the environment variable %.*s is not set",
                             SLICE_ARG(slice_upto(name, 80)));
        if (__builtin_sub_overflow(*room, strlen(value), room))
            return error_set(error, "too large, with the environment variables written out");
        chain_append(out, slice_of(value));
        rest = slice_from(rest, name.len + 1);
    }
    chain_append(out, rest);
    return true;
}

bool environment_expand(struct slice *text, struct arena *arena, size_t *room, struct error *error)
{
    if (find_opening(*text) == text->len)
        return true;
    struct chain out = {0};
    const bool expanded = expand_into(&out, *text, arena, room, error);
    *text = chain_take_text(&out, arena);
    return expanded;
}

bool environment_is_used(struct slice written)
{
    for (size_t at; (at = find_opening(written)) < written.len;) {
        if (!is_escaped(written, at))
            return true;
        written = slice_from(written, at + 2);
    }
    return false;
}

struct slice environment_escape(struct slice value, struct arena *arena)
{
    if (find_opening(value) == value.len)
        return value;
    struct chain out = {0};
    for (size_t at; (at = find_opening(value)) < value.len; value = slice_from(value, at + 2)) {
        chain_append(&out, slice_upto(value, at));
        chain_append(&out, SLICE("$${"));
    }
    chain_append(&out, value);
    return chain_take_text(&out, arena);
}

bool is_credential_name(struct slice name)
{
    static const char *const signs[] = {"auth", "bearer", "cookie", "credential", "jwt", "key",
                                        "pass", "pwd",    "secret", "session",    "sig", "token"};
    for (; name.len; name = slice_from(name, 1))
        for (size_t i = 0; i < COUNT_OF(signs); i++)
            if (slice_starts_with_nocase(name, slice_of(signs[i])))
                return true;
    return false;
}

struct slice without_value(struct slice key)
{
    return slice_upto(key, MIN(slice_find(key, ':'), slice_find(key, '=')));
}

static bool is_placeholder(struct slice text)
{
    return slice_starts_with(text, SLICE("{")) && text.at[text.len - 1] == '}' &&
           is_variable_name(slice_from(slice_upto(text, text.len - 1), 1));
}

static void append_secret(struct chain *out, struct slice secret)
{
    chain_append(out, secret.len == 0 || environment_is_used(secret) ? secret : SLICE(HIDDEN));
}

/* Returns the rest of the URL. */
static struct slice append_userinfo(struct chain *out, struct slice url)
{
    const size_t start = slice_find(url, '/') + strlen("//");
    const struct slice rest = slice_from(url, start);
    const size_t end = MIN(slice_find(rest, '/'), slice_find(rest, '?'));
    const char *at_sign = memrchr(rest.at, '@', end);
    if (!at_sign || url.at[start - 1] != '/' || slice_find(url, '?') < start)
        return url;

    const struct slice userinfo = slice_upto(rest, (size_t)(at_sign - rest.at));
    const size_t colon = slice_find(userinfo, ':');
    chain_append(out, slice_upto(url, start));
    append_secret(out, slice_upto(userinfo, colon));
    if (colon < userinfo.len) {
        chain_append(out, SLICE(":"));
        append_secret(out, slice_from(userinfo, colon + 1));
    }
    return slice_from(rest, userinfo.len);
}

struct slice url_without_secrets(struct slice url, bool has_placeholders, struct arena *arena)
{
    struct chain out = {0};
    struct slice rest = append_userinfo(&out, url);
    const size_t query_at = slice_find(rest, '?') + 1;
    chain_append(&out, slice_upto(rest, query_at));

    for (rest = slice_from(rest, query_at); rest.len;) {
        const struct slice parameter = slice_before(rest, '&');
        const struct slice name = slice_upto(parameter, slice_find(parameter, '=') + 1);
        const struct slice value = slice_from(parameter, name.len);
        chain_append(&out, name);
        const bool is_secret =
            is_credential_name(name) && !(has_placeholders && is_placeholder(value));
        (is_secret ? append_secret : chain_append)(&out, value);
        chain_append(&out, slice_upto(slice_from(rest, parameter.len), 1));
        rest = slice_from(rest, parameter.len + 1);
    }
    return chain_take_text(&out, arena);
}
