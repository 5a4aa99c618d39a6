/* The spellings of a field's name. */
#pragma once

#include "linkd/http/headers.h"

/* CGI and its heirs read `X-User`, `x_user` and `X.User` as one name. So a field that a client must
 * not send is refused in any spelling: in any letter case, and with any mark for a hyphen. */
bool name_resembles(struct slice name, struct slice other);
bool name_starts_like(struct slice name, struct slice prefix);

/* Whether it has a mark other than the hyphen. */
bool name_has_odd_mark(struct slice name);

void headers_remove_resembling(struct headers *headers, struct slice name);

/* Fields that some frameworks take in place of the request's own method, or its path. */
bool name_overrides_method(struct slice name);
bool name_overrides_path(struct slice name);

/* Forwarded, X-Real-IP or any X-Forwarded-*. */
bool name_is_forwarding(struct slice name);
