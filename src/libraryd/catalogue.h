/* The books that libraryd serves: a JSON array of objects, whose ids count from 1 in its order. */
#pragma once

#include "linkd/base/core.h"

struct catalogue {
    char **books; /* each as the JSON text to send */
    size_t count;
};

/* A NULL file gives conf/books.json as it was at build time. */
bool catalogue_load(struct catalogue *catalogue, const char *file, struct error *error);
void catalogue_free(struct catalogue *catalogue);

/* NULL if there is no such book. */
const char *catalogue_find(const struct catalogue *catalogue, uint64_t id);
