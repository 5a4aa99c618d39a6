/* A service that leaves its protection to linkd, and reads paths as loosely as any framework does.
 * It shares no code with the gateway, so that it can judge it. */
#pragma once

#include "routes.h"

#include <ctype.h>
#include <stdlib.h>

#define GUARD "auth: {forward: {upstream: gate, path: /check}}"

static const char LAX_UPSTREAM_ROUTES[] =
    "- {path: /*, upstream: app}\n"
    "- {path: /admin/*, upstream: app, " GUARD "}\n"
    "- {name: site, path: /*, host: host, upstream: app}\n"
    "- {path: /private/*, respond: {status: 403}}\n"
    "- {path: /admin/login, upstream: app}\n"
    "- {path: '/files/{name}', upstream: app, " GUARD "}\n"
    "- {path: /Reports, methods: POST, upstream: app, " GUARD "}\n"
    "- {name: /public/*, path: /public/*, strip_prefix: /public, host: host, upstream: alias}\n"
    "- {path: /secure/*, strip_prefix: /secure, replace_prefix: /vault, upstream: app, " GUARD "}\n"
    "- {path: /*, host: [staff.example, '*.staff.example'], upstream: app, " GUARD "}\n";

enum liberty {
    DROPS_PARAMETERS_FIRST = 1,
    DECODES_ALL = 2,
    TURNS_BACKSLASHES = 4,
    DROPS_PARAMETERS_LAST = 8,
    IGNORES_CASE = 16,
    DECODES_TWICE = 32,
    DROPS_PARAMETERS_BETWEEN = 64,
    KEEPS_DOTS = 128,
    ALL_LIBERTIES = 255,
};

static inline void drop_parameters(char *path)
{
    for (char *mark; (mark = strchr(path, ';'));) {
        const char *rest = mark + strcspn(mark, "/");
        memmove(mark, rest, strlen(rest) + 1);
    }
}

static inline void decode(char *path, bool all)
{
    char *out = path;
    for (const char *in = path; *in; in++) {
        int value = 0;
        if (in[0] == '%' && isxdigit((unsigned char)in[1]) && isxdigit((unsigned char)in[2]))
            value = (int)strtol((char[]){in[1], in[2], '\0'}, NULL, 16);
        const bool decodes = value && (all || isalnum(value) || strchr("-._~", value));
        *out++ = decodes ? (char)value : *in;
        in += decodes ? 2 : 0;
    }
    *out = '\0';
}

/* Whether it would serve something that those routes guard, or step out of a folder. */
static inline bool reads_as_guarded(char *path, unsigned liberties)
{
    if (liberties & DROPS_PARAMETERS_FIRST)
        drop_parameters(path);
    if (liberties & DECODES_TWICE) {
        decode(path, true);
        if (liberties & DROPS_PARAMETERS_BETWEEN)
            drop_parameters(path);
    }
    decode(path, liberties & (DECODES_ALL | DECODES_TWICE));
    for (char *mark; liberties & TURNS_BACKSLASHES && (mark = strchr(path, '\\'));)
        *mark = '/';
    if (liberties & DROPS_PARAMETERS_LAST)
        drop_parameters(path);

    const char *segments[2] = {"", ""};
    size_t count = 0;
    char *state = NULL;
    for (char *each = strtok_r(path, "/", &state); each; each = strtok_r(NULL, "/", &state)) {
        if (strcmp(each, "..") == 0)
            return true;
        if (strcmp(each, ".") == 0 && !(liberties & KEEPS_DOTS))
            continue;
        if (count < COUNT_OF(segments))
            segments[count] = each;
        count++;
    }

    int (*differ)(const char *, const char *) = liberties & IGNORES_CASE ? strcasecmp : strcmp;
    if (!differ(segments[0], "admin"))
        return count != 2 || differ(segments[1], "login");
    return !differ(segments[0], "vault") || !differ(segments[0], "private") ||
           (!differ(segments[0], "files") && count == 2) ||
           (!differ(segments[0], "Reports") && count == 1);
}

enum verdict { VERDICT_REFUSED, VERDICT_GUARDED, VERDICT_HARMLESS, VERDICT_BREACH };

/* What comes of a request, whichever liberties the upstream takes. */
static inline enum verdict judge(const struct generation *generation, const struct request *request)
{
    struct arena arena = {0};
    const struct arrival arrival = {.listener = SLICE("")};
    const struct route *route = route_request(generation->router, request, &arrival, &arena).route;
    enum verdict verdict = !route                  ? VERDICT_REFUSED
                           : route_is_guard(route) ? VERDICT_GUARDED
                                                   : VERDICT_HARMLESS;
    const struct slice target =
        route ? route_target(route->settings, request, &arrival, &arena) : SLICE("");
    for (unsigned taken = 0; verdict == VERDICT_HARMLESS && taken <= ALL_LIBERTIES; taken++) {
        char *path = strndup(target.at, slice_find(target, '?'));
        ASSERT(path);
        if (reads_as_guarded(path, taken))
            verdict = VERDICT_BREACH;
        free(path);
    }
    arena_free(&arena);
    return verdict;
}
