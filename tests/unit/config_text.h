/* Settings from text, for the tests of the config module. The file is /etc/l/a.conf. */
#pragma once

#include "linkd/config/config.h"

/* Lines 1 to 4. Text that follows is another key of the route, or of the top level. */
#define APP "upstreams: {app: 127.0.0.1:1}\n"
#define ROUTE "routes:\n  - path: /api/*\n    upstream: app\n"
#define MINIMAL APP ROUTE

/* Each fails the test if the text is not valid. */
struct config *config_of(const char *text);
char *print_of(const char *text);

/* Fails the test unless the error starts at `line` and has `words` in it. */
void expect_refusal(const char *text, unsigned line, const char *words);

/* Empty if the text is valid. It lasts until the next call. */
const char *error_of(const char *text, const char *pools);
