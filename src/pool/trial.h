/* Tells soon whether a deep cut in the limit was a mistake, by comparing the jobs that were in
 * flight at the cut with the first after it. Whole rounds would take several times as long,
 * and the queue grows meanwhile. */
#pragma once

#include "gauge.h"

struct trial {
    nanos cut_at; /* 0 unless one is going on */
    struct side {
        unsigned count;
        double latency; /* summed */
    } before, after;
    nanos latest_start; /* of the jobs from before that have been answered */
    double overtaken;   /* the time by which each had started before that, summed */
};

/* Counts an answer. Returns the upstream's new latency once it has proved slower and not full, and
 * 0 until then. */
double trial_add(struct trial *trial, const struct gauge *gauge, nanos started_at, double latency);
