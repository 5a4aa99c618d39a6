/* What the simulated days can't show of a line. */
#include "../../src/admission/line.h"
#include "unit.h"

#define STEP 0.05

/* The line stays full and shedding, and the wall clock begins at `wall`. */
static unsigned probes_in_a_minute(struct line *line, double wall)
{
    unsigned probes = 0;
    for (unsigned step = 0; step < 60 / STEP; step++) {
        line->state = LINE_FULL;
        line->length = 20;
        line->limit = 20;
        line->baseline = line->lowest = line->latency = 0.02;
        line_steer(line, 1, step * STEP, wall + step * STEP);
        probes += line->state == LINE_PROBE;
    }
    return probes;
}

START_TEST(probes_go_on_when_the_clock_is_set_back)
{
    struct line line;
    line_init(&line);
    const unsigned before = probes_in_a_minute(&line, 7200);
    ck_assert_uint_gt(before, 1);
    ck_assert_uint_ge(probes_in_a_minute(&line, 3600), before - 1);
    line_destroy(&line);
}
END_TEST

UNIT_MAIN(probes_go_on_when_the_clock_is_set_back)
