/* Where something was written, for messages. */
#pragma once

#include "linkd/base/core.h"

struct position {
    const char *file; /* the main file, an included one, or a flag */
    unsigned line;
};

#define POSITION_ARG(position) (position).file, (position).line /* for "%s:%u" */

/* Puts `FILE:LINE: ` before the error's text, and returns false. */
bool error_locate(struct error *error, struct position position);

/* For a message about `from` that mentions another place: "line 3", or "line 3 of FILE". */
struct position_text {
    char text[512];
};
const char *position_describe(struct position other, struct position from,
                              struct position_text *out);
