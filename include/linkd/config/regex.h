/* The patterns of `when.path`, on PCRE2. Any thread may match. */
#pragma once

#include "linkd/base/arena.h"

struct regex;

/* For the main thread. */
const char *regex_library_version(void);

/* It lives in `arena`. NULL on an error. */
const struct regex *regex_compile(struct slice text, struct arena *arena, struct error *error);

/* Does all the matching for one request, within one budget. A zeroed one is ready. */
struct matcher {
    struct match_memory *memory;
    size_t steps, position;
    bool has_given_up; /* so it has said no where it did not know */
};

/* Whether it is found in `text`. If `is_lax`, it may also be found in another letter case, or
 * before a final line feed. */
bool regex_matches(const struct regex *regex, struct slice text, bool is_lax,
                   struct matcher *matcher);

void matcher_free(struct matcher *matcher);
