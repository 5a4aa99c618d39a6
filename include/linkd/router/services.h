/* Upstreams that share a server are one service: what guards it under one name must hold under all.
 */
#pragma once

#include "linkd/config/settings.h"

/* For each upstream of `config`, the index of the one that stands for its service. */
const size_t *services_find(const struct config *config, struct arena *arena);
