/* The page that /status serves, which is built into the binary. */
#pragma once

#include "linkd/base/slice.h"

struct slice status_page(void);
