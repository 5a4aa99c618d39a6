/* Where a route sends a path: `strip_prefix`, `rewrite` and `redirect`. */
#include "reader.h"

bool finish_redirect(struct reader *reader, const struct origin *origin, void *section)
{
    (void)origin;
    struct redirect_settings *redirect = section;
    if (redirect->status > 303 && redirect->status < 307)
        return refuse_at(reader, ORIGIN(reader, redirect->status),
                         "%u is not a redirect; expected 301, 302, 303, 307 or 308",
                         redirect->status);
    if (!redirect->keep_path)
        return true;

    const struct origin *to = ORIGIN(reader, redirect->to);
    if (strpbrk(redirect->to, "?#"))
        return refuse_at(reader, to,
                         "%s has a query or a fragment, but the request's path is added after it; "
                         "for exactly this URL, give keep_path: false",
                         written_at(reader, to));
    struct slice text = slice_of(redirect->to);
    while (text.len > 1 && text.at[text.len - 1] == '/')
        text.len--;
    if (redirect->to[text.len])
        redirect->to = arena_copy(&reader->config->arena, text).at;
    return true;
}

/* Whether some path that matches `pattern` starts with the whole segments of `prefix`. */
static bool can_start_with(struct slice pattern, struct slice prefix)
{
    struct slice wanted, segment;
    while (slice_next(&prefix, '/', &wanted)) {
        if (!slice_next(&pattern, '/', &segment))
            return false;
        if (slice_equal(segment, SLICE("*")))
            return true;
        if (!slice_equal(segment, wanted) && !slice_starts_with(segment, SLICE("{")))
            return false;
    }
    return true;
}

static bool check_prefix(struct reader *reader, struct route_settings *route)
{
    const struct origin *origin = ORIGIN(reader, route->strip_prefix);
    if (strcmp(route->strip_prefix, "/") == 0 && !route->replace_prefix)
        return refuse_at(reader, origin, "would do nothing here; / needs a replace_prefix");
    if (can_start_with(slice_of(route->path), slice_of(route->strip_prefix)))
        return true;
    if (origin->is_inherited) {
        route->strip_prefix = route->replace_prefix = NULL;
        return true;
    }
    return refuse_at(reader, origin,
                     "would do nothing here: no path that matches %s starts with the segments %s",
                     written_at(reader, ORIGIN(reader, route->path)), written_at(reader, origin));
}

static bool ends_in_star(const char *text)
{
    return text[strcspn(text, "?") - 1] == '*';
}

static bool check_rewrite(struct reader *reader, const struct route_settings *route)
{
    const struct origin *origin = ORIGIN(reader, route->rewrite);
    if (route->strip_prefix)
        return refuse_at(reader, origin,
                         "gives the whole path, so it can't go with strip_prefix; expected one");
    if (ends_in_star(route->rewrite) && !ends_in_star(route->path))
        return refuse_at(reader, origin, "ends in /*, but the path %s does not",
                         written_at(reader, ORIGIN(reader, route->path)));
    return true;
}

/* A client chooses what a pattern's name holds, so the end of the host must not be left to one. */
static bool check_redirect_host(struct reader *reader, const struct route_settings *route)
{
    const char *to = route->redirect->to;
    if (to[0] == '/')
        return true;
    to = strstr(to, "://") + strlen("://");
    struct slice rest = {to, strcspn(to, "/?#")};
    while ((rest = slice_from(rest, slice_find(rest, '{'))).len) {
        const struct slice name = slice_upto(rest, slice_find(rest, '}') + 1);
        rest = slice_from(rest, name.len);
        if (!slice_equal(name, SLICE("{host}")) &&
            !(slice_contains(slice_of(route->path), name) && slice_starts_with(rest, SLICE("."))))
            return refuse_at(reader, ORIGIN(reader, route->redirect->to),
                             "can't have %.*s in its host; expected {host}, or a name from the "
                             "route's path and then a domain (keep_path adds the path and query)",
                             SLICE_ARG(slice_upto(name, 64)));
    }
    return true;
}

bool check_targets(struct reader *reader, struct route_settings *route)
{
    return (!route->strip_prefix || check_prefix(reader, route)) &&
           (!route->rewrite || check_rewrite(reader, route)) &&
           (!route->redirect || check_redirect_host(reader, route));
}
