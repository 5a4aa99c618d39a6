/* HTTP's dates (RFC 9110, 5.6.7), as seconds since the epoch. */
#pragma once

#include "linkd/base/arena.h"

#include <time.h>

/* Takes all three formats, in any letter case. */
bool http_date_parse(struct slice text, time_t *when);

struct slice http_date_format(time_t when, struct arena *arena);
