/* Putting a user's text into messages and into YAML. */
#pragma once

#include "linkd/base/arena.h"

/* At most `most` bytes, cut between characters. */
struct slice clipped(struct slice text, size_t most);

/* As a YAML scalar that reads back the same anywhere. It has quotes only if it needs them. */
const char *yaml_scalar(struct arena *arena, struct slice text);

/* For a message: in quotes, on one line, and short. */
const char *quoted(struct arena *arena, struct slice text);

/* How many letters were added, dropped, changed or swapped with the next, ignoring their case. */
size_t edit_distance(struct slice a, struct slice b);

/* Helps with a word that is none of those allowed. Set `word`, offer each choice, then ask. */
struct choices {
    struct slice word;
    const char *nearest; /* NULL unless one is a near miss */
    size_t rank, count;
    char listed[400];
    bool is_cut;
};

void choices_offer(struct choices *choices, const char *choice);

/* `did you mean "b"? Known NOUN: a, b`, or the list alone. */
const char *choices_advice(const struct choices *choices, struct arena *arena, const char *noun);
