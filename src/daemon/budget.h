/* What a configuration may use at worst, against what this machine allows. */
#pragma once

#include "linkd/config/settings.h"

#include <stdio.h>

void budget_print(const struct config *config, FILE *out);
