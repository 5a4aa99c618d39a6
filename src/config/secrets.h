/* Values from the environment, and values that are never shown. */
#pragma once

#include "linkd/base/arena.h"

/* What is shown in place of a secret. It is valid wherever one is. */
#define HIDDEN "REDACTED"

/* Replaces each `${NAME}`, and each `$${` by `${`. What the variables add comes out of `room`. */
bool environment_expand(struct slice *text, struct arena *arena, size_t *room, struct error *error);

/* Whether `written` has a `${NAME}`. */
bool environment_is_used(struct slice written);

/* The text that expands to `value`. */
struct slice environment_escape(struct slice value, struct arena *arena);

/* Whether a header or a query parameter of this name is likely to hold a credential. */
bool is_credential_name(struct slice name);

/* In `{a:b}` the value is part of the key, and it might be a secret. */
struct slice without_value(struct slice key);

/* Without the user, the password and the query's credentials, unless they are a `${NAME}` or, in
 * the query of a URL that has placeholders, a `{name}`. */
struct slice url_without_secrets(struct slice url, bool has_placeholders, struct arena *arena);
