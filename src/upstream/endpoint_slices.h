/* A Kubernetes Service's EndpointSlices, as far as one of its ports is concerned. No I/O. */
#pragma once

#include "discovery.h"

#include <jansson.h>

/* `all` needs list_init(). */
struct endpoint_slices {
    struct list all;
    size_t size; /* slices and endpoints together */
};

/* These take an EndpointSlice, and give false if it is not a valid one. `port` is a name or a
 * number. */
bool endpoint_slices_put(struct endpoint_slices *slices, const json_t *object, const char *port,
                         struct error *error);
bool endpoint_slices_remove(struct endpoint_slices *slices, const json_t *object,
                            struct error *error);

void endpoint_slices_clear(struct endpoint_slices *slices);

/* False if there are pods, but none has the port. */
bool endpoint_slices_find(const struct endpoint_slices *slices, struct findings *findings,
                          struct error *error);
