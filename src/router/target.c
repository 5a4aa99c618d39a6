#include "linkd/router/target.h"

#include "linkd/router/path.h"
#include "linkd/router/placeholders.h"

static struct slice path_of(struct slice target)
{
    return slice_before(target, '?');
}

/* A pattern or a rewrite's path, without any final `*` and its slash. */
static struct slice stem_of(struct slice path)
{
    return path.len && path.at[path.len - 1] == '*' ? slice_upto(path, path.len - strlen("/*"))
                                                    : path;
}

/* What follows as many segments of `path` as `stem` has. */
static struct slice after_stem(struct slice path, struct slice stem)
{
    for (struct slice segment; path_next_segment(&stem, &segment);)
        path_next_name(&path, &segment);
    return path;
}

static struct slice rewrite(const struct route_settings *route, const struct request *request,
                            const struct arrival *arrival, struct arena *arena)
{
    const struct bindings bindings = {slice_of(route->path), request, arrival};
    const struct slice wanted = slice_of(route->rewrite), path = path_of(wanted);
    const struct slice stem = stem_of(path), query = slice_from(wanted, path.len);
    const struct slice made =
        expand_url(ARENA_JOIN(arena, SLICE("/"), stem, query), &bindings, arena);
    if (made.len == 0)
        return made;

    const struct slice start = slice_from(path_of(made), 1);
    struct slice rest =
        stem.len < path.len ? after_stem(request->path, stem_of(bindings.pattern)) : SLICE("");
    if (start.len + rest.len == 0)
        rest = SLICE("/");
    const struct slice own_query = slice_from(made, start.len + 1);
    struct slice sent_query = slice_from(request->target, request->path.len);
    if (own_query.len)
        sent_query = slice_from(sent_query, 1);
    const struct slice target =
        ARENA_JOIN(arena, start, rest, own_query,
                   slice_of(own_query.len && sent_query.len ? "&" : ""), sent_query);
    return path_climbs(path_of(target)) ? SLICE("") : target;
}

struct slice route_target(const struct route_settings *route, const struct request *request,
                          const struct arrival *arrival, struct arena *arena)
{
    if ((!route->strip_prefix && !route->rewrite) || request->target.at[0] != '/')
        return request->target;
    return route->rewrite ? rewrite(route, request, arrival, arena)
                          : path_replace_prefix(request->target, slice_of(route->strip_prefix),
                                                slice_of(route->replace_prefix), arena);
}

struct slice route_location(const struct route_settings *route, const struct request *request,
                            const struct arrival *arrival, struct arena *arena)
{
    const struct bindings bindings = {slice_of(route->path), request, arrival};
    const struct slice to = expand_url(slice_of(route->redirect->to), &bindings, arena);
    if (!route->redirect->keep_path || to.len == 0)
        return to;
    const struct slice target =
        request->target.at[0] == '/' ? route_target(route, request, arrival, arena) : SLICE("/");
    return slice_equal(to, SLICE("/")) ? path_on_this_site(target, arena)
                                       : ARENA_JOIN(arena, to, target);
}

/* One segment of a rewrite, which may have text around its placeholders. */
struct mould {
    struct slice before, after;
    struct slice placeholder; /* the last; empty if it has none */
};

static struct mould mould_of(struct slice segment, struct slice pattern)
{
    struct mould mould = {.after = SLICE("")};
    placeholder_next(&segment, pattern, &mould.before, &mould.placeholder);
    for (struct slice text, next; placeholder_next(&segment, pattern, &text, &next);) {
        mould.after = next.len ? SLICE("") : text;
        mould.placeholder = next.len ? next : mould.placeholder;
    }
    return mould;
}

/* What the placeholders of `mould` would stand for in `segment`. Empty if it does not fit. */
static struct slice filling_of(struct mould mould, struct slice segment)
{
    const size_t end = segment.len - MIN(mould.after.len, segment.len);
    if (!slice_starts_with_nocase(segment, mould.before) ||
        !slice_equal_nocase(slice_from(segment, end), mould.after))
        return SLICE("");
    return slice_from(slice_upto(segment, end), mould.before.len);
}

/* Its prefix may fall on a `{name}` or on the `*`. */
static struct slice pattern_without_prefix(const struct route_settings *route, struct arena *arena)
{
    const struct slice prefix = slice_of(route->strip_prefix);
    struct slice rest = slice_of(route->path), segment;
    for (struct slice left = prefix; path_next_segment(&left, &segment) && segment.len;)
        if (!slice_equal(rest, SLICE("/*")))
            path_next_segment(&rest, &segment);
    return path_replace_prefix(ARENA_JOIN(arena, prefix, rest), prefix,
                               slice_of(route->replace_prefix), arena);
}

struct slice route_pattern_behind(const struct route_settings *route, struct arena *arena)
{
    if (!route->rewrite)
        return route->strip_prefix ? pattern_without_prefix(route, arena) : slice_of(route->path);
    struct slice rest = path_of(slice_of(route->rewrite)), segment;
    char *const start = arena_text(arena, strlen("%00") * rest.len), *end = start;
    while (path_next_segment(&rest, &segment)) {
        const bool is_name = mould_of(segment, slice_of(route->path)).placeholder.len > 0;
        const bool has_brace = !is_name && slice_starts_with(segment, SLICE("{"));
        const struct slice lead = slice_of(is_name ? "/{}" : has_brace ? "/%7B" : "/");
        segment = slice_from(segment, is_name ? segment.len : has_brace);
        end = mempcpy(mempcpy(end, lead.at, lead.len), segment.at, segment.len);
    }
    return (struct slice){start, (size_t)(end - start)};
}

static struct slice decoded(struct slice text, struct arena *scratch)
{
    return path_normalise(text, NORMALISE_ESCAPES | NORMALISE_KEEP_DOTS,
                          arena_text(scratch, text.len));
}

bool route_could_rewrite_to(const struct route_settings *route, struct slice path,
                            struct arena *scratch)
{
    struct slice rest = path_of(slice_of(route->rewrite)), wanted, segment;
    while (path_next_segment(&rest, &wanted) && path_next_name(&path, &segment)) {
        struct mould mould = mould_of(wanted, slice_of(route->path));
        if (mould.placeholder.len == 0 || mould.before.len + mould.after.len == 0)
            continue;
        mould.before = decoded(mould.before, scratch);
        mould.after = decoded(mould.after, scratch);
        if (filling_of(mould, decoded(segment, scratch)).len == 0)
            return false;
    }
    return true;
}

/* What `name` stood for, if `path` came of the route's rewrite. */
static struct slice filling_for(const struct route_settings *route, struct slice name,
                                struct slice path)
{
    struct slice rest = path_of(slice_of(route->rewrite)), wanted, segment;
    while (path_next_segment(&rest, &wanted) && path_next_name(&path, &segment)) {
        const struct mould mould = mould_of(wanted, slice_of(route->path));
        if (slice_equal(mould.placeholder, name))
            return filling_of(mould, segment);
    }
    return SLICE("");
}

/* A guess, in which a name that `path` says nothing of keeps its value in the request. */
static struct slice guess_source(const struct route_settings *route, struct slice sent,
                                 struct slice path, struct arena *arena)
{
    const struct slice made = path_of(slice_of(route->rewrite));
    struct slice pattern = stem_of(slice_of(route->path)), guess = SLICE(""), wanted, segment;
    while (path_next_segment(&pattern, &wanted)) {
        const bool was_sent = path_next_name(&sent, &segment);
        const struct slice filling =
            slice_starts_with(wanted, SLICE("{")) ? filling_for(route, wanted, path) : wanted;
        guess = ARENA_JOIN(arena, guess, SLICE("/"), filling.len || !was_sent ? filling : segment);
    }
    const bool passes_rest = stem_of(made).len < made.len;
    return ARENA_JOIN(arena, guess, passes_rest ? after_stem(path, stem_of(made)) : SLICE(""));
}

/* The segments before the first that varies. */
static struct slice fixed_part(struct slice pattern)
{
    const size_t len = MIN(slice_find(pattern, '{'), slice_find(pattern, '*'));
    return len < pattern.len ? slice_upto(pattern, len - 1) : pattern;
}

/* A rewrite that adds a query, or drops what a `*` matched, has no way back. */
static bool can_be_undone(const struct route_settings *route)
{
    return !strchr(route->rewrite, '?') &&
           !strchr(route->path, '*') == !strchr(route->rewrite, '*');
}

struct slice route_undo_rewrite(const struct route_settings *route, const struct request *request,
                                const struct arrival *arrival, struct slice target, bool may_know,
                                struct arena *arena)
{
    const struct slice path = path_of(target), public = fixed_part(slice_of(route->path));
    if (path.len == 0 || !can_be_undone(route) ||
        (may_know && public.len > fixed_part(route_pattern_behind(route, arena)).len &&
         path_has_prefix(path, public, arena)))
        return target;

    const struct slice guess = guess_source(route, request->path, path, arena);
    struct request source = {.host = request->host, .path = guess.len ? guess : SLICE("/")};
    source.target = ARENA_JOIN(arena, source.path, slice_from(target, path.len));
    return slice_equal(rewrite(route, &source, arrival, arena), target) ? source.target : target;
}
