/* Single values: from text, back to their one spelling, and what each key expects. */
#pragma once

#include "keys.h"

/* `off`, `false` or `no`. */
bool value_is_auto(const struct key *key, struct slice text);
bool means_off(struct slice text);

/* `on`, `true` or `yes`. */
bool means_on(struct slice text);

bool has_control(struct slice text);

/* Makes a path absolute. */
struct slice path_resolve(const struct scalar *in, struct slice path);

/* Text is kept in `arena`. */
fault value_parse(const struct key *key, struct scalar *in, struct arena *arena, void *value);

/* NULL for text that is unset. */
const char *value_format(const struct key *key, const void *value, struct arena *arena);

/* "a whole number from 1 to 1000, or auto" */
const char *value_expected(const struct key *key, struct arena *arena);

/* Fills in all but the weight. The strings go in `in->scratch`. */
fault server_url_parse(const struct scalar *in, struct server_settings *server);
