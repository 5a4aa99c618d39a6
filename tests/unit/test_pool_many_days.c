/* The admission code on hundreds of days drawn at random. With REPORT=1 in the environment, it
 * prints the table that docs/overload.md quotes. */
#include "pool_world.h"
#include "unit.h"

#include "linkd/base/random.h"

#include <math.h>
#include <stdio.h>

enum { DAYS = UNLESS_SANITIZED(60, 3) };

enum { CALM, SURGE, SCALE_OUT, SCALE_IN, RECOVERY, SLOW };

/* A kind of day, and the least goodput that its median day and its worst day may have. */
struct kind {
    const char *name;
    unsigned most_replicas;
    bool has_heavy_tails, thrashes;
    double median, worst;
    unsigned days_shed; /* the most on which it may shed though there is room */
};

static double between(uint64_t *random, double least, double most)
{
    return least * pow(most / least, random_share(random));
}

static struct day draw_day(const struct kind *kind, uint64_t seed)
{
    uint64_t random = random_mix(seed);
    const double service = between(&random, 0.002, 3);
    const unsigned replicas =
        kind->most_replicas > 1 ? (unsigned)between(&random, 2, kind->most_replicas + 1) : 1;
    const double wanted_slots = MAX(between(&random, 4, 100), replicas);
    const unsigned slots = (unsigned)MAX(MIN(wanted_slots, 800 * service), 2);
    const double capacity = slots / service;
    const double surge = between(&random, 1.5, 5) * capacity;
    const double spread =
        kind->has_heavy_tails ? between(&random, 1, 1.5) : between(&random, 0.1, 0.6);
    const double thrash = kind->thrashes ? between(&random, 0.02, 0.2) : 0;
    const double patience = MAX(between(&random, 0.5, 2), service * between(&random, 10, 30));
    const double seconds = MAX(15 * patience, 1000 / capacity);
    const double slow = MAX(MIN(10 * service, patience / 3 / exp(spread)), service);

    struct day day = {
        .seed = seed,
        .deadline = seed % 2 ? patience : 60 * patience,
        .replicas = replicas,
        .clock_error = 0.02,
        .crowds = {{.patience = patience}},
        .phases = {
            [CALM] = {"calm", seconds / 2, {0.5 * capacity}, .slots = slots},
            [SURGE] = {"surge", seconds, {surge}, .slots = slots},
            [SCALE_OUT] = {"scale out", seconds, {surge}, .slots = 2 * slots},
            [SCALE_IN] = {"scale in", seconds, {surge / 2}, .slots = (slots + 1) / 2},
            [RECOVERY] = {"recovery", seconds, {0.5 * capacity}, .slots = slots},
            [SLOW] = {"slow", seconds / 2, {MIN(0.5 * capacity, 150 / slow)}, .slots = 10000},
        }};
    for (size_t i = CALM; i <= SLOW; i++) {
        day.phases[i].service = i == SLOW ? slow : service;
        day.phases[i].spread = spread;
        day.phases[i].thrash = thrash;
    }
    return day;
}

static int ascending(const void *a, const void *b)
{
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* A day's goodput is the mean over the four phases from the surge to the recovery. */
static void play_days(const struct kind *kind)
{
    double days[DAYS], worst_phases[DAYS];
    unsigned needlessly_shedding = 0;
    for (size_t i = 0; i < DAYS; i++) {
        const struct day day = draw_day(kind, i + 1);
        struct outcome seen[MAX_PHASES];
        play_day(&day, seen);
        days[i] = 0;
        worst_phases[i] = 1;
        for (size_t phase = SURGE; phase <= RECOVERY; phase++) {
            days[i] += MIN(seen[phase].goodput, 1) / 4;
            worst_phases[i] = MIN(worst_phases[i], seen[phase].goodput);
        }
        const struct fate *calm = seen[CALM].crowds, *slow = seen[SLOW].crowds;
        needlessly_shedding += calm->refused + slow->refused > (calm->sent + slow->sent) / 1000;
    }

    qsort(days, DAYS, sizeof *days, ascending);
    qsort(worst_phases, DAYS, sizeof *worst_phases, ascending);
    if (getenv("REPORT"))
        printf("| %s | %.0f%% | %.0f%% | %.0f%% | %.0f%% | %u of %d |\n", kind->name,
               100 * days[DAYS / 2], 100 * days[DAYS / 10], 100 * days[0], 100 * worst_phases[0],
               needlessly_shedding, DAYS);
    fflush(stdout);
    ck_assert_double_ge(days[DAYS / 2], kind->median);
    ck_assert_double_ge(days[0], kind->worst);
    ck_assert_uint_le(needlessly_shedding, kind->days_shed);
}

START_TEST(one_replica)
{
    play_days(&(struct kind){"one replica", 1, .median = 0.98, .worst = 0.93});
}
END_TEST

START_TEST(heavy_tails)
{
    play_days(
        &(struct kind){"heavy tails", 1, .has_heavy_tails = true, .median = 0.96, .worst = 0.8});
}
END_TEST

START_TEST(thrashing)
{
    play_days(&(struct kind){"thrashing", 1, .thrashes = true, .median = 0.93, .worst = 0.8});
}
END_TEST

START_TEST(many_replicas)
{
    play_days(
        &(struct kind){"2 to 20 replicas", 20, .median = 0.98, .worst = 0.82, .days_shed = 1});
}
END_TEST

START_TEST(everything_at_once)
{
    play_days(
        &(struct kind){"all three", 20, true, true, .median = 0.75, .worst = 0.35, .days_shed = 4});
}
END_TEST

UNIT_MAIN(one_replica, heavy_tails, thrashing, many_replicas, everything_at_once)
