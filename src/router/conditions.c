/* A client can give a name twice, or spell it so that linkd and an upstream read it differently. So
 * a condition has three answers. A route is chosen only on a sure one, and a guard is in force on
 * one that is open to doubt. */
#include "conditions.h"

#include "linkd/http/field_names.h"
#include "linkd/http/parameters.h"
#include "linkd/router/path.h"
#include "linkd/router/target.h"

/* What is found of one name. */
struct evidence {
    bool is_given;     /* with the wanted value, plainly */
    bool is_suggested; /* with it, as some upstream would read the request */
    bool is_contradicted;
};

enum verdict { UNMET, DOUBTFUL, MET };

static enum verdict weigh(struct evidence evidence)
{
    if (evidence.is_given && !evidence.is_contradicted)
        return MET;
    return evidence.is_given || evidence.is_suggested ? DOUBTFUL : UNMET;
}

static void note(struct evidence *evidence, bool is_plain, bool agrees)
{
    evidence->is_given |= is_plain && agrees;
    evidence->is_suggested |= agrees;
    evidence->is_contradicted |= !agrees;
}

static enum verdict judge_header(const struct route_lookup *lookup, struct slice name,
                                 struct slice wanted)
{
    struct evidence evidence = {0};
    if (!lookup->arrival->is_trusted && name_is_forwarding(name))
        return UNMET;
    HEADERS_FOR_EACH (header, &lookup->request->headers) {
        if (!name_resembles(header->name, name))
            continue;
        note(&evidence, slice_equal_nocase(header->name, name), slice_equal(header->value, wanted));
        for (struct slice rest = header->value, item; slice_next(&rest, ',', &item);)
            evidence.is_suggested |= slice_equal(slice_trim(item), wanted);
    }
    return weigh(evidence);
}

static enum verdict judge_cookie(const struct route_lookup *lookup, struct slice name,
                                 struct slice wanted)
{
    struct evidence evidence = {0};
    HEADERS_FOR_EACH (header, &lookup->request->headers) {
        struct parameter cookie;
        for (struct slice rest = header->value;
             header->id == HEADER_COOKIE && parameter_next(&rest, ";", &cookie);) {
            const struct slice value = slice_unquote(cookie.value);
            const bool is_plain = slice_equal(value, wanted);
            if (parameter_resembles(cookie.name, name))
                note(&evidence, is_plain && slice_equal(cookie.name, name),
                     is_plain || parameter_is(value, wanted));
        }
    }
    return weigh(evidence);
}

/* Some upstreams take a semicolon for a separator too. */
static enum verdict judge_query(const struct route_lookup *lookup, struct slice name,
                                struct slice wanted)
{
    const struct slice query = request_query(lookup->request);
    struct evidence plain = {0}, lax = {0};
    struct parameter given;
    for (struct slice rest = query; parameter_next(&rest, "&", &given);)
        if (parameter_resembles(given.name, name))
            note(&plain, parameter_is(given.name, name), parameter_is(given.value, wanted));
    for (struct slice rest = query; parameter_next(&rest, "&;", &given);)
        if (parameter_resembles(given.name, name))
            note(&lax, false, parameter_is(given.value, wanted));

    plain.is_suggested |= lax.is_suggested;
    plain.is_contradicted |= lax.is_contradicted && !slice_has(wanted, ';');
    return weigh(plain);
}

/* The worst among `worst` and those on `conditions`. */
static enum verdict judge_all(enum verdict worst, const struct name_values *conditions,
                              enum verdict (*judge)(const struct route_lookup *, struct slice,
                                                    struct slice),
                              const struct route_lookup *lookup)
{
    for (size_t i = 0; worst != UNMET && i < conditions->count; i++) {
        const enum verdict verdict = judge(lookup, slice_of(conditions->items[i].name),
                                           slice_of(conditions->items[i].value));
        worst = MIN(worst, verdict);
    }
    return worst;
}

static enum verdict judge_fields(const struct when_settings *when,
                                 const struct route_lookup *lookup)
{
    enum verdict verdict = judge_all(MET, &when->headers, judge_header, lookup);
    verdict = judge_all(verdict, &when->cookies, judge_cookie, lookup);
    return judge_all(verdict, &when->query, judge_query, lookup);
}

/* A path has up to hundreds of readings, which must not each go through the whole head again. */
static enum verdict judge_once(const struct when_settings *when, const struct route_lookup *lookup)
{
    if (!lookup->is_lax || when->headers.count + when->cookies.count + when->query.count == 0)
        return judge_fields(when, lookup);
    const void *const subject[] = {when, lookup->request->target.at};
    const struct slice key = {(const char *)subject, sizeof subject};
    enum verdict *verdict = table_get(lookup->verdicts, key);
    if (!verdict) {
        verdict = ARENA_NEW(lookup->scratch, enum verdict);
        *verdict = judge_fields(when, lookup);
        table_put(lookup->verdicts, arena_copy(lookup->scratch, key), verdict);
    }
    return *verdict;
}

static struct slice with_single_slashes(struct slice path, struct arena *scratch)
{
    if (!slice_contains(path, SLICE("//")))
        return path;
    char *const start = arena_text(scratch, path.len), *end = start;
    for (size_t i = 0; i < path.len; i++)
        if (i == 0 || path.at[i] != '/' || path.at[i - 1] != '/')
            *end++ = path.at[i];
    return (struct slice){start, (size_t)(end - start)};
}

/* Only the reading of an upstream that takes `.` for a name still has such a segment. It is no name
 * in particular, or a pattern for dotfiles would find one in `/a/./b`. */
static struct slice with_dots_as_names(struct slice path, struct arena *scratch)
{
    if (!slice_contains(path, SLICE("/.")))
        return path;
    char *const named = memcpy(arena_text(scratch, path.len), path.at, path.len);
    for (size_t i = 1; i < path.len; i++)
        if (named[i - 1] == '/' && named[i] == '.' && (i + 1 == path.len || named[i + 1] == '/'))
            named[i] = 'x';
    return (struct slice){named, path.len};
}

static bool is_doubted(const struct route *route, const struct route_lookup *lookup)
{
    return lookup->is_lax && route != lookup->own && route_is_guard(route);
}

/* `when.path` is about the client's path, which can't always be told from what `rewrite` made of
 * it. A guard then keeps all that it could have made, from every route but those of its own
 * pattern. */
static bool could_have_rewritten(const struct route *route, const struct route_lookup *lookup,
                                 struct arena *scratch)
{
    const struct route_settings *settings = route->settings;
    if (!route_could_rewrite_to(settings, lookup->path, scratch))
        return false;
    return !settings->when || !settings->when->regex || route == lookup->own ||
           (is_doubted(route, lookup) && strcmp(settings->path, lookup->own->settings->path) != 0);
}

static bool takes_path(const struct route *route, const struct route_lookup *lookup,
                       struct arena *scratch)
{
    const struct route_settings *settings = route->settings;
    if (lookup->is_behind && settings->rewrite)
        return could_have_rewritten(route, lookup, scratch);
    if (!settings->when || !settings->when->regex || (lookup->is_behind && route == lookup->own))
        return true;

    struct slice path = lookup->path;
    if (lookup->is_behind && settings->strip_prefix)
        path = path_replace_prefix(path, slice_of(settings->replace_prefix),
                                   slice_of(settings->strip_prefix), scratch);
    path = with_dots_as_names(with_single_slashes(path, scratch), scratch);
    return regex_matches(settings->when->regex, path,
                         route == lookup->own || is_doubted(route, lookup), lookup->matcher);
}

/* The request's own arena would keep a copy of the path for each route and reading. */
bool route_takes_path(const struct route *route, const struct route_lookup *lookup)
{
    struct arena scratch = {.store = lookup->scratch->store};
    const bool takes = takes_path(route, lookup, &scratch);
    arena_free(&scratch);
    return takes;
}

bool route_holds(const struct route *route, const struct route_lookup *lookup)
{
    const struct when_settings *when = route->settings->when;
    if (!when)
        return !lookup->is_behind || route_takes_path(route, lookup);
    const enum verdict least = is_doubted(route, lookup) ? DOUBTFUL : MET;
    return judge_once(when, lookup) >= least && route_takes_path(route, lookup);
}

bool conditions_include(const struct when_settings *all, const struct when_settings *some)
{
    struct slice given = slice_of(all ? all->text : NULL), line;
    for (struct slice rest = slice_of(some ? some->text : NULL), wanted;
         slice_next(&rest, '\n', &wanted);) {
        do { /* both are in order */
            if (!slice_next(&given, '\n', &line))
                return false;
        } while (!slice_equal(line, wanted));
    }
    return true;
}
