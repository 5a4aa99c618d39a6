/* The spellings of a path and of a host, and what they come to. */
#pragma once

#include "linkd/base/arena.h"

/* The normalisations that an upstream may take with a path, in the order in which it would. */
enum normalisation {
    NORMALISE_EARLY_PARAMETERS = 1,  /* it drops `;...` from each segment, before any decoding */
    NORMALISE_TWICE = 2,             /* it decodes every escape, and then does so again */
    NORMALISE_MIDDLE_PARAMETERS = 4, /* it drops `;...` between those two */
    NORMALISE_ESCAPES = 8,           /* it decodes every escape, `%2F` among them */
    NORMALISE_BACKSLASH = 16,        /* it takes `\` for `/` */
    NORMALISE_LATE_PARAMETERS = 32,  /* it drops `;...` from what it has decoded */
    NORMALISE_CASE = 64,
    NORMALISE_KEEP_DOTS = 128, /* it takes a `.` segment for a name */
    NORMALISE_ALL = 255,
};

/* Whether it has no escape and no segment that starts with a dot, and so is already normal. */
bool path_is_plain(struct slice path);

/* Whether a segment is `..` to an upstream that takes any of those normalisations but decoding
 * twice. */
bool path_climbs(struct slice path);

/* The normalisations that could make a difference to `path`. */
unsigned path_normalisations(struct slice path, struct arena *scratch);

/* Writes the one spelling of `path` to `room`, which is as long as it. With no flags it decodes
 * only the escapes that mean nothing, and empties `.` segments. Repeated slashes stay, for the
 * router to skip. */
struct slice path_normalise(struct slice path, unsigned flags, char *room);

/* Takes the next segment off `rest`, which is empty or starts with a slash. Repeated slashes count
 * as one, and a final one gives an empty segment. */
bool path_next_segment(struct slice *rest, struct slice *segment);

/* The same for a path as it was sent, in which it passes over `.` segments. */
bool path_next_name(struct slice *rest, struct slice *segment);

/* Whether `target` starts with the segments of `prefix`, however it spells them. */
bool path_has_prefix(struct slice target, struct slice prefix, struct arena *scratch);

/* Puts `replacement` in the place of the segments of `prefix`, however `target` spells them, and
 * keeps every other byte. A target that has no such prefix is left as it is. */
struct slice path_replace_prefix(struct slice target, struct slice prefix, struct slice replacement,
                                 struct arena *arena);

/* `target` with one slash at its start. A browser takes two, of either kind, for another site. */
struct slice path_on_this_site(struct slice target, struct arena *arena);

/* A Host header's value without its port and final dots, in the case in which it came. */
struct slice host_name(struct slice host);
