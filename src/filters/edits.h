/* Changes to the headers that pass through. */
#pragma once

#include "linkd/config/settings.h"
#include "linkd/http/headers.h"

/* CGI and its heirs read `X-User`, `x_user` and `X.User` as one name. So a field that a client must
 * not send is refused in any spelling: in any letter case, and with any mark for a hyphen. */
bool name_resembles(struct slice name, struct slice other);
bool name_starts_like(struct slice name, struct slice prefix);

/* Whether it has a mark other than the hyphen. */
bool name_has_odd_mark(struct slice name);

void headers_remove_resembling(struct headers *headers, struct slice name);

/* A request's fields give way in any spelling, and a response's only in any letter case. */
void edit_request(struct headers *headers, const struct header_edits *edits, struct arena *arena);
void edit_response(struct headers *headers, const struct header_edits *edits, struct arena *arena);
