/* Parts of the docs that are written from a table in the source. */
#pragma once

#include <stdio.h>

struct generated_part {
    const char *file;
    const char *begin, *end; /* the lines between which it lies */
};

/* Fails the test unless the part is what `write` writes. With UPDATE_DOCS set, rewrites it. */
void check_generated(const struct generated_part *part, void (*write)(FILE *out));
