#include "linkd/config/position.h"

#include <stdio.h>
#include <string.h>

bool error_locate(struct error *error, struct position position)
{
    const struct error cause = *error;
    if (position.line == 0) /* a flag */
        return error_set(error, "%s: %s", position.file, cause.text);
    return error_set(error, "%s:%u: %s", POSITION_ARG(position), cause.text);
}

const char *position_describe(struct position other, struct position from,
                              struct position_text *out)
{
    if (strcmp(other.file, from.file) == 0)
        snprintf(out->text, sizeof out->text, "line %u", other.line);
    else
        snprintf(out->text, sizeof out->text, "line %u of %s", other.line, other.file);
    return out->text;
}
