/* What is known of each class of request. The memory is bounded: a class that is seldom seen gives
 * way to another, and those that find no place share one. */
#pragma once

#include "scale.h"

#include "linkd/admission/admission.h"

#define CLASS_SETS 32
#define CLASS_WAYS 4

struct class
{
    struct class_name name;
    unsigned permits;         /* that refer to it */
    unsigned held;            /* those of them that the upstream has */
    double used_at, heard_at; /* when it last had a request, and an answer */

    double baseline, latency; /* with nothing to wait for, and of recent answers */
    double usual_held;        /* beside one that is answered */
    unsigned known;           /* the answers that the baseline rests on, up to USUAL */
    unsigned tier;            /* which line it joins */
    double overtaken;         /* the share of it that other classes have lately left far behind */
    bool is_spared;           /* the delay in its line does not touch it */
};

/* A zeroed one is ready. */
struct classes {
    struct class *sets[CLASS_SETS][CLASS_WAYS];
    struct class others;
};

/* As `GET /books/{id}/reviews`. */
void class_name_init(struct class_name *name, struct slice method, struct slice path);

struct class *classes_find(struct classes *classes, const struct class_name *name, double now);
void classes_free(struct classes *classes);
