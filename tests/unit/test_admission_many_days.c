/* Days drawn at random, each played through admission and through a plain proxy.
 *
 * REPORT=1 plays 1,000 healthy days, 300 troubled ones and 300 surges, and prints how each kind
 * went. SEED=N starts them from another seed, and DAY=N plays that one alone, as for TRACE=0.1. */
#include "admission_world.h"
#include "unit.h"

#include "linkd/base/random.h"

#include <math.h>
#include <stdio.h>

static uint64_t dice;

static double between(double least, double most)
{
    return least * pow(most / least, draw(&dice));
}

static unsigned one_of(unsigned count)
{
    return (unsigned)(random_next(&dice) % count);
}

/* The figures of an ordinary service, from which every day is varied. */
struct service {
    double time, capacity, patience;
    double span; /* of a phase: long enough for many answers, and to outlast a client */
};

static double slowest_of(const struct crowd *crowd)
{
    return crowd->service * exp(2.5 * crowd->spread);
}

static struct service draw_service(struct day *day)
{
    struct service service = {.time = between(0.005, 1)};
    day->workers = (unsigned)MIN(between(4, 100), MAX(service.time * 600, 4));
    day->on_close = one_of(3);
    day->crowds[0] = (struct crowd){.service = service.time,
                                    .spread = one_of(4) ? between(0.1, 0.5) : between(0.5, 1),
                                    .tenants = one_of(4) ? 1000 : 1};
    service.capacity = day->workers / service.time;
    service.patience = MAX(between(1, 5), 3 * slowest_of(&day->crowds[0]));
    service.span = MAX(MAX(10, 8 * service.patience), 500 / service.capacity);
    day->crowds[0].patience = service.patience;
    day->deadline = one_of(3) ? MAX(60, service.patience) : service.patience;
    return service;
}

/* Healthy days: a plain proxy serves nearly everything. Each has a calm phase, and then this. */

static void steady(struct day *day, struct service it)
{
    day->discipline = one_of(3);
    day->phases[1].rates[0] = between(0.5, 0.8) * it.capacity;
}

static void leap(struct day *day, struct service it)
{
    day->workers = ROOMY;
    day->phases[0].rates[0] /= between(1, 30);
    day->phases[0].seconds *= one_of(3) ? 1 : 0.001;
    day->phases[1].rates[0] = 2 * it.capacity;
    day->phases[1].seconds /= 2;
}

static void slowdown(struct day *day, struct service it)
{
    const double slowness = between(2, 30);
    day->workers = ROOMY;
    day->crowds[0].patience = MAX(it.patience, 2 * slowness * slowest_of(&day->crowds[0]));
    day->deadline = MAX(day->deadline, day->crowds[0].patience);
    day->phases[1].slowness = slowness;
    day->phases[1].ramps = one_of(2);
    day->phases[1].rates[0] *= one_of(2) ? 1 : between(1, 3);
}

static void pauses(struct day *day, struct service it)
{
    day->crowds[1] = day->crowds[0];
    day->crowds[1].service *= between(1, 10);
    day->crowds[1].patience = it.patience + slowest_of(&day->crowds[1]);
    day->deadline = 60 + day->crowds[1].patience;
    day->phases[0].rates[1] = 0.1 * day->workers / day->crowds[1].service;
    for (size_t i = 1; i < 5; i++) {
        day->phases[i] = day->phases[0];
        day->phases[i].seconds = 2.5 * it.patience;
        day->phases[i].pause = between(0.1, 0.5) * it.patience;
    }
}

static void burst(struct day *day, struct service it)
{
    day->phases[2] = day->phases[1];
    day->phases[2].seconds /= 2;
    const double extra = between(0.1, 0.5) * it.patience * it.capacity;
    day->phases[1].seconds = between(0.01, 1) * it.patience;
    day->phases[1].rates[0] = it.capacity + extra / day->phases[1].seconds;
}

static void mixed_costs(struct day *day, struct service it)
{
    day->workers = MAX(day->workers, 32);
    day->deadline = 1000;
    for (size_t i = 1; i <= 2; i++) {
        struct crowd *crowd = &day->crowds[i];
        *crowd = day->crowds[0];
        crowd->path = one_of(3) ? NULL : "/items/1";
        crowd->service = MIN(it.time * between(2, 40) * (i == 2 ? 10 : 1), 20);
        crowd->patience = it.patience + 2 * slowest_of(crowd);
        day->phases[1].rates[i] = between(0.05, 0.15) * day->workers / crowd->service;
        day->phases[0].rates[i] = one_of(2) * day->phases[1].rates[i];
    }
    day->phases[0].rates[0] = day->phases[1].rates[0] = 0.35 * it.capacity;
}

static void add_polls(struct day *day, size_t crowd)
{
    day->deadline = MAX(day->deadline, 60);
    day->crowds[crowd] = (struct crowd){
        .service = 25, .spread = one_of(2) * 0.2, .need = NEEDS_NOTHING, .tenants = 2000};
    day->phases[1].rates[crowd] = between(2, 50);
    day->phases[0].rates[crowd] = one_of(2) * day->phases[1].rates[crowd];
}

static void long_polls(struct day *day, struct service it)
{
    (void)it;
    add_polls(day, 3);
    day->crowds[3].path = one_of(3) ? NULL : "/items/1";
    day->phases[1].bursts[3] = one_of(2) * 400;
    day->phases[1].seconds = MAX(day->phases[1].seconds, 30);
}

static void batch_job(struct day *day, struct service it)
{
    const unsigned at_once = (unsigned)MIN(between(20, 1500), 20 * it.capacity);
    day->deadline = 120 + it.patience;
    day->crowds[1] = (struct crowd){.service = it.time,
                                    .spread = day->crowds[0].spread,
                                    .tenants = 1,
                                    .path = one_of(2) ? NULL : "/items/1",
                                    .requests = MAX(at_once, (unsigned)(10 * it.capacity)),
                                    .at_once = at_once};
    if (one_of(3) == 0)
        add_polls(day, 3);
    day->phases[1].bursts[1] = 1;
    day->phases[1].rates[0] *= at_once < 0.3 * it.patience * it.capacity;
}

static void typing(struct day *day, struct service it)
{
    (void)it;
    day->workers = ROOMY;
    day->deadline = 60;
    day->crowds[1] = (struct crowd){.service = between(0.1, 1.5),
                                    .spread = between(0.2, 0.8),
                                    .path = one_of(2) ? NULL : "/items/1",
                                    .requests = 5,
                                    .key_gap = between(0.15, 0.6)};
    day->crowds[1].patience = MAX(3, 2 * slowest_of(&day->crowds[1]));
    day->phases[1].rates[0] *= one_of(2);
    day->phases[1].rates[1] = between(2, 40);
    day->phases[1].seconds = 30;
}

static void bad_url(struct day *day, struct service it)
{
    day->crowds[1] = (struct crowd){.service = one_of(3) ? between(0.001, 10) : 1000,
                                    .need = NEEDS_NOTHING,
                                    .path = one_of(3) ? NULL : "/items/1",
                                    .patience = one_of(2) * it.patience,
                                    .fails = true};
    day->phases[1].rates[1] = between(0.05, 1) * day->phases[1].rates[0];
    day->phases[1].errors = one_of(3) ? 0 : between(0.01, 0.9);
}

static void outsiders(struct day *day, struct service it)
{
    day->crowds[1] = day->crowds[0];
    day->crowds[1].is_outsider = true;
    day->phases[2] = day->phases[1];
    day->phases[2].seconds /= 2;
    day->phases[1].seconds = between(0.2, 3) * it.patience;
    day->phases[1].rates[1] =
        it.capacity * (1 + between(0.1, 0.4) * it.patience / day->phases[1].seconds) -
        day->phases[1].rates[0];
}

static void several_servers(struct day *day, struct service it)
{
    day->servers = 3;
    day->replicas = 1 + one_of(4);
    day->last_server_slowness = between(1, 10);
    day->crowds[0].patience =
        MAX(it.patience, 3 * day->last_server_slowness * slowest_of(day->crowds));
    day->deadline = MAX(day->deadline, day->crowds[0].patience);
    day->phases[1].rates[0] = between(0.8, 1.4) * it.capacity;
}

/* The work is slower than some of its clients will wait, from the start or after a change. */
static void quitters(struct day *day, struct service it)
{
    const double rate = between(3, 60), share = 0.2 + 0.5 * draw(&dice);
    day->workers = ROOMY;
    day->deadline = 60;
    day->crowds[1] = (struct crowd){.service = between(1.5, 10),
                                    .spread = between(0.02, 0.3),
                                    .path = one_of(2) ? "/report" : "/items/1"};
    day->crowds[2] = day->crowds[1];
    day->crowds[2].patience = MAX(between(0.2, 0.6) * day->crowds[1].service, 0.9);
    day->crowds[2].patience_spread = one_of(2) * 0.3;
    day->phases[1] = (struct phase){20, .rates = {one_of(2) * MIN(day->phases[1].rates[0], 100),
                                                  (1 - share) * rate, share * rate}};
    day->phases[0].seconds = one_of(3) ? it.span / 2 : 0.001;
}

/* A loaded machine starves the gateway itself, on a day that has slow requests too. */
static void stalls(struct day *day, struct service it)
{
    void (*const varieties[])(struct day *, struct service) = {steady, mixed_costs, long_polls,
                                                               bad_url};
    varieties[one_of(COUNT_OF(varieties))](day, it);
    day->workers = one_of(2) ? ROOMY : 2 * day->workers;
    day->phases[1].stalls = between(0.05, 0.4) * MIN(it.patience, 3);
}

/* Troubled days: a plain proxy loses many of the second crowd, and serves all of the first. */

/* Most clients leave as soon as the work turns slow, and the others wait for it. */
static void outlasted(struct day *day, struct service it)
{
    const double rate = between(5, 150), hasty = 0.5 + 0.4 * draw(&dice);
    day->workers = ROOMY;
    day->deadline = 60 + 10 * it.patience;
    day->crowds[0].spread = 0.3 * draw(&dice);
    day->crowds[1] = day->crowds[0];
    day->crowds[1].path = "/items/1";
    day->crowds[1].patience_spread = one_of(2) * 0.2;
    day->crowds[0].patience = 0;
    day->phases[0] = (struct phase){it.span / 2, .rates = {(1 - hasty) * rate, hasty * rate}};
    day->phases[1] = day->phases[0];
    day->phases[1].slowness = between(1.3, 4) * it.patience / it.time;
}

/* An upstream with room hangs for longer than its clients wait, and then is as it was. */
static void outage(struct day *day, struct service it)
{
    day->workers = ROOMY;
    day->phases[2] = day->phases[1];
    day->phases[2].seconds /= 2;
    day->phases[1].seconds = day->phases[1].pause = between(1, 6) * it.patience;
    day->crowds[1] = day->crowds[0];
    day->crowds[1].path = "/items/1";
    for (size_t i = 0; i < 2; i++) {
        day->phases[i].rates[1] = day->phases[i].rates[0];
        day->phases[i].rates[0] = 0;
    }
}

/* A backlog outlasts a hasty few, and the others wait until it has been cleared. */
static void hasty_few(struct day *day, struct service it)
{
    const double hasty = between(0.05, 0.3);
    day->deadline = 60 + 20 * it.patience;
    day->crowds[1] = day->crowds[0];
    day->crowds[1].path = "/items/1";
    day->crowds[0].patience = 0;
    day->phases[2] = day->phases[1];
    day->phases[1].seconds = between(2, 6) * it.patience;
    day->phases[1].rates[0] = between(1.3, 2) * it.capacity;
    for (size_t i = 0; i < 3; i++) {
        day->phases[i].rates[1] = hasty * day->phases[i].rates[0];
        day->phases[i].rates[0] *= 1 - hasty;
    }
}

/* Surges: the second phase asks for more than the upstream can do. */

static void plain_surge(struct day *day, struct service it)
{
    day->phases[1].rates[0] = between(1.5, 5) * it.capacity;
}

static void lost_workers(struct day *day, struct service it)
{
    (void)it;
    day->phases[0].rates[0] = day->phases[1].rates[0] = 0.75 * it.capacity;
    day->phases[1].workers = MAX(day->workers / (2 + one_of(3)), 2);
}

static void creep(struct day *day, struct service it)
{
    day->phases[1].rates[0] = 2 * it.capacity;
    day->phases[1].seconds *= between(1, 3);
    day->phases[1].ramps = true;
}

static void out_of_order(struct day *day, struct service it)
{
    plain_surge(day, it);
    day->discipline = one_of(2) ? SHARING_TIME : IN_ANY_ORDER;
}

static void replicas(struct day *day, struct service it)
{
    plain_surge(day, it);
    day->replicas = MIN(2 + one_of(7), day->workers / 2);
}

static void thrashing(struct day *day, struct service it)
{
    plain_surge(day, it);
    day->thrash = between(0.02, 0.2);
}

static void pushing_back(struct day *day, struct service it)
{
    plain_surge(day, it);
    day->discipline = PUSHING_BACK;
}

static void database(struct day *day, struct service it)
{
    plain_surge(day, it);
    day->connections = day->workers;
    day->crowds[0].need = NEEDS_DATABASE;
    day->crowds[1] = (struct crowd){.service = it.time * between(0.05, 1),
                                    .spread = 0.3,
                                    .need = NEEDS_NOTHING,
                                    .patience = it.patience};
    day->phases[0].rates[1] = day->phases[1].rates[1] = between(0.2, 2) * it.capacity;
    if (one_of(2))
        add_polls(day, 3);
}

static void mixed_surge(struct day *day, struct service it)
{
    plain_surge(day, it);
    const double cost = between(2, MAX(2, it.patience / 3 / slowest_of(day->crowds)));
    day->crowds[1] = day->crowds[0];
    day->crowds[1].service *= cost;
    for (size_t i = 0; i < 2; i++) {
        day->phases[i].rates[0] /= 2;
        day->phases[i].rates[1] = day->phases[i].rates[0] / cost;
    }
}

static void from_cold(struct day *day, struct service it)
{
    plain_surge(day, it);
    day->phases[0].seconds = 0.001;
}

struct kind {
    const char *name;
    void (*vary)(struct day *day, struct service it);
};
#define KIND(vary)  \
    {               \
#vary, vary \
    }

static const struct kind HEALTHY[] = {KIND(steady),     KIND(leap),      KIND(slowdown),
                                      KIND(pauses),     KIND(burst),     KIND(mixed_costs),
                                      KIND(long_polls), KIND(batch_job), KIND(typing),
                                      KIND(bad_url),    KIND(outsiders), KIND(several_servers),
                                      KIND(stalls),     KIND(quitters)};
static const struct kind TROUBLED[] = {KIND(outlasted), KIND(outage), KIND(hasty_few)};
static const struct kind SURGES[] = {
    KIND(plain_surge), KIND(lost_workers), KIND(creep),    KIND(out_of_order), KIND(replicas),
    KIND(thrashing),   KIND(pushing_back), KIND(database), KIND(mixed_surge),  KIND(from_cold)};

static struct results admitted, plain;

static struct day play(const struct kind *kind, uint64_t seed)
{
    struct day day = {.seed = seed};
    dice = random_mix(seed);
    const struct service it = draw_service(&day);
    day.phases[0] = (struct phase){it.span / 2, .rates = {between(0.3, 0.65) * it.capacity}};
    day.phases[1] = (struct phase){it.span, .rates = {day.phases[0].rates[0]}};
    kind->vary(&day, it);
    play_day(&day, &admitted, &plain);
    ck_assert_msg(admitted.ends_calm, "day %llu never calms", (unsigned long long)seed);
    return day;
}

static void print_day(const struct kind *kind, const struct day *day)
{
    const struct crowd *crowd = day->crowds;
    printf("  day %llu, %s: %u workers, %.3f s (sigma %.1f), patience %.1f s, on_close %d, %u "
           "tenants; "
           "%.0f/s then %.0f/s; of %u, %u refused and %u lost; plain proxy failed %u\n",
           (unsigned long long)day->seed, kind->name, day->workers, crowd->service, crowd->spread,
           crowd->patience, day->on_close, crowd->tenants, day->phases[0].rates[0],
           day->phases[1].rates[0], admitted.total.asked, admitted.total.refused,
           admitted.total.lost, plain.total.asked - plain.total.good);
}

struct seeds {
    uint64_t first, count;
};

static struct seeds choose_seeds(unsigned usually, unsigned for_report)
{
    const char *day = getenv("DAY"), *seed = day ? day : getenv("SEED");
    return (struct seeds){seed ? strtoull(seed, NULL, 10) : 3000000, day                ? 1
                                                                     : getenv("REPORT") ? for_report
                                                                                        : usually};
}

/* At most one day in 200 may be harmed. `what` ends the report's sentence. */
static void expect_no_harm(const struct kind *kinds, size_t kind_count, struct seeds seeds,
                           bool (*was_harmed)(void), const char *what)
{
    unsigned harmed = 0;
    for (uint64_t seed = seeds.first; seed < seeds.first + seeds.count; seed++) {
        const struct kind *kind = &kinds[seed % kind_count];
        const struct day day = play(kind, seed);
        if (was_harmed()) {
            harmed++;
            print_day(kind, &day);
        }
    }
    if (getenv("REPORT"))
        printf("%u of %llu %s\n", harmed, (unsigned long long)seeds.count, what);
    fflush(stdout);
    ck_assert_uint_le(harmed, (seeds.count + 199) / 200);
}

static bool refused_or_lost_any(void)
{
    return admitted.total.refused || admitted.total.lost;
}

static bool lost_any_of_the_first_crowd(void)
{
    for (size_t phase = 0; phase < MAX_PHASES; phase++)
        if (admitted.scores[phase][0].lost)
            return true;
    return false;
}

START_TEST(healthy_days_lose_nothing_that_a_plain_proxy_serves)
{
    expect_no_harm(HEALTHY, COUNT_OF(HEALTHY), choose_seeds(UNLESS_SANITIZED(60, 12), 1000),
                   refused_or_lost_any, "healthy days had a refusal or a loss");
}
END_TEST

START_TEST(troubled_days_spare_the_clients_that_a_plain_proxy_serves)
{
    expect_no_harm(TROUBLED, COUNT_OF(TROUBLED), choose_seeds(UNLESS_SANITIZED(30, 6), 300),
                   lost_any_of_the_first_crowd, "troubled days lost such a client");
}
END_TEST

static int compare(const void *a, const void *b)
{
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

struct figures {
    double values[300];
    size_t count;
};

static double quantile(struct figures *figures, double share)
{
    qsort(figures->values, figures->count, sizeof(double), compare);
    return figures->values[(size_t)(share * (double)figures->count)];
}

START_TEST(surges_keep_their_goodput)
{
    enum { ALL = COUNT_OF(SURGES) };
    static struct figures ours[ALL + 1], theirs[ALL + 1];
    const struct seeds seeds = choose_seeds(UNLESS_SANITIZED(40, 20), 300);
    double spared = 1;
    for (uint64_t seed = seeds.first; seed < seeds.first + seeds.count; seed++) {
        const size_t kind = seed % ALL;
        const struct day day = play(&SURGES[kind], seed);
        const double got = MIN(goodput(&day, &admitted, 1), 1);
        const double bystanders = SURGES[kind].vary == database ? share_good(&admitted, 1, 1) : 1;
        for (size_t row = kind; row <= ALL; row += MAX(ALL - row, 1)) {
            ours[row].values[ours[row].count++] = got;
            theirs[row].values[theirs[row].count++] = MIN(goodput(&day, &plain, 1), 1);
        }
        spared = MIN(spared, bystanders);
        if (getenv("REPORT") && (got < 0.8 || bystanders < 0.95)) {
            printf("%3.0f%% (plain %.0f%%, bystanders %.0f%%)", 100 * got,
                   100 * goodput(&day, &plain, 1), 100 * bystanders);
            print_day(&SURGES[kind], &day);
        }
    }
    for (size_t row = 0; getenv("REPORT") && row <= ALL; row++)
        if (ours[row].count)
            printf("%-13s median %3.0f%%, tenth percentile %3.0f%%, worst %3.0f%%; plain proxy's "
                   "median %3.0f%%\n",
                   row < ALL ? SURGES[row].name : "all", 100 * quantile(&ours[row], 0.5),
                   100 * quantile(&ours[row], 0.1), 100 * quantile(&ours[row], 0),
                   100 * quantile(&theirs[row], 0.5));
    fflush(stdout);
    ck_assert_double_ge(quantile(&ours[ALL], 0.5), 0.95);
    ck_assert_double_ge(quantile(&ours[ALL], 0.1), 0.88);
}
END_TEST

UNIT_MAIN(healthy_days_lose_nothing_that_a_plain_proxy_serves,
          troubled_days_spare_the_clients_that_a_plain_proxy_serves, surges_keep_their_goodput)
