/* The routes that share a place, and the choice among them. Any thread may ask. */
#pragma once

#include "linkd/base/table.h"
#include "linkd/config/regex.h"
#include "linkd/http/message.h"
#include "linkd/router/route.h"

/* The routes that share a listener, a host and a path pattern, in the order of their addresses. */
struct pattern {
    const struct route **routes;
    size_t count, capacity;
    enum pattern_kind { PATTERN_OPEN_ENDED, PATTERN_NAMED, PATTERN_LITERAL } kind;
    bool names_host, has_guard;
    bool has_conditions; /* so a path that it matches may still be for none of its routes */

    /* Of two patterns that match one path, the more specific has the greater text. */
    const char *specificity;
};

/* The routes of a host or a listener that gave way to a guard, in the order that they did. */
struct displaced {
    const struct route **items;
    size_t count;
};

/* What linkd knows of a request, beyond what the request says. */
struct arrival {
    struct slice listener; /* its name; may be empty */
    struct slice client, request_id;
    bool is_https;
    bool is_trusted; /* its forwarding headers are believed */
};

/* One reading of a request, for which a route is sought. */
struct route_lookup {
    const struct request *request;
    const struct arrival *arrival;
    struct slice host;         /* as host_name() gives it */
    struct slice method, path; /* the path is normalised */
    struct matcher *matcher;
    struct table *verdicts; /* on conditions, for all the readings of a request */
    struct arena *scratch;

    /* These are for the check of other spellings. */
    const struct route *own;        /* the one that linkd's own reading found; may be NULL */
    bool is_lax;                    /* a guard's conditions hold if an upstream might think so */
    bool is_behind;                 /* `path` is the upstream's, after any rewriting */
    bool needs_method;              /* it backs out of a pattern that does not take `method` */
    const struct route **barred_by; /* is given the guard that a reading leads to */
};

/* Among routes with as many conditions, the highest rank for a method wins. */
enum method_rank { RANK_NONE, RANK_TAKES_ALL, RANK_GET_FOR_HEAD, RANK_NAMED };
enum method_rank route_rank(const struct route *route, struct slice method);

/* NULL if none of the routes whose conditions hold takes the method. */
const struct route *pattern_choose(const struct pattern *pattern,
                                   const struct route_lookup *lookup);

/* The value of Allow: every method that its routes name. */
struct slice pattern_allowed(const struct pattern *pattern, struct arena *arena);
