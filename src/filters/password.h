/* Password hashes, as htpasswd writes them and nginx reads them. */
#pragma once

#include "linkd/base/slice.h"

struct password_schemes;

/* These three are for the control thread. The schemes are those that this system can check. */
struct password_schemes *password_schemes_create(void);
void password_schemes_destroy(struct password_schemes *schemes);

/* Whether password_matches() can check `hash`. The error never quotes it. */
bool password_hash_is_usable(const struct password_schemes *schemes, const char *hash,
                             struct error *error);

/* It may take seconds, so never on a loop. */
bool password_matches(const char *password, const char *hash);
