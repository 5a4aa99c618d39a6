/* The fields that `access_log_fields` adds to a line. They never change once made. */
#pragma once

#include "linkd/config/log_fields.h"
#include "linkd/exchange/exchange.h"

struct chosen_field {
    struct slice key; /* as it stands in a line, from the comma to the colon */
    enum log_source source;
    struct slice item; /* the name of a header, a cookie or a parameter */
};

struct chosen_fields {
    size_t count;
    struct chosen_field items[LOG_FIELDS_MAX];
};

struct chosen_fields *chosen_fields_make(const struct strings *names, struct arena *arena);

/* For a finished exchange. Empty if it has no such value, and the first if it has several. */
struct slice chosen_value(const struct chosen_field *field, const struct exchange *exchange);
