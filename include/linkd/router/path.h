/* The spellings of a path and of a host, and what they come to. */
#pragma once

#include "linkd/base/arena.h"

/* The liberties that an upstream may take with a path, in the order in which it would. */
enum normalisation {
    NORMALISE_EARLY_PARAMETERS = 1, /* it drops `;...` from each segment, and then decodes */
    NORMALISE_ESCAPES = 2,          /* it decodes every escape, `%2F` among them */
    NORMALISE_BACKSLASH = 4,        /* it takes `\` for `/` */
    NORMALISE_LATE_PARAMETERS = 8,  /* it drops `;...` from what it has decoded */
    NORMALISE_CASE = 16,
    NORMALISE_ALL = 31,
};

/* Whether a segment is `.` or `..` to an upstream that takes any of those liberties. */
bool path_has_dot_segment(struct slice path);

/* The liberties that could make a difference to `path`. */
unsigned path_normalisations(struct slice path);

/* Writes the one spelling of `path` to `room`, which is as long as it. With no flags it decodes
 * only the escapes that mean nothing. Repeated slashes stay, for the router to skip. */
struct slice path_normalise(struct slice path, unsigned flags, char *room);

/* Takes the next segment off `rest`, which is empty or starts with a slash. Repeated slashes count
 * as one, and a final one gives an empty segment. */
bool path_next_segment(struct slice *rest, struct slice *segment);

/* Puts `replacement` in the place of the segments of `prefix`, however `target` spells them, and
 * keeps every other byte. A target that has no such prefix is left as it is. */
struct slice path_replace_prefix(struct slice target, struct slice prefix, struct slice replacement,
                                 struct arena *arena);

/* A Host header's value without its port and final dots, in the case in which it came. */
struct slice host_name(struct slice host);
