#include "admission_world.h"

#include "linkd/base/heap.h"
#include "linkd/base/random.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define TRANSIT 0.0003 /* from a worker's end to the answer's arrival at the gateway */
#define FIRST_TOKEN 0.1
#define SETTLING 3

struct event {
    struct heap_node node;
    void (*happen)(struct event *event);
};

/* Workers and their queue. All that is in service advances together, on a clock of work done. */
struct station {
    struct event next_end;
    struct heap serving; /* by the work at which each ends */
    struct request **waiting;
    size_t first, last, capacity; /* of `waiting`, in which a withdrawn request leaves a NULL */
    unsigned queued, workers;
    enum discipline discipline;
    double work, speed, slowness;
    nanos since;
};

struct replica {
    struct admission *admission;
    struct event tick;
    unsigned in_flight, at_server[MAX_SERVERS];
};

struct visit {
    struct event next_key;
    unsigned crowd, phase, tenant, first_id, started, ended;
    nanos began;
    double patience, work;
    bool has_failed, was_refused;
};

struct request {
    struct permit permit;
    struct visit *visit; /* NULL once its client has an outcome */
    const struct crowd *crowd;
    struct replica *replica;
    unsigned index, tries, server;
    nanos began;
    double service;
    bool is_at_gateway, is_sent, is_pushed_back;
    struct station *station; /* while it is there */
    size_t queued_at;
    struct heap_node in_service;
    struct event arrival, give_up, answer;
    struct link link;
};

struct source {
    struct event event;
    unsigned crowd, ids;
    uint64_t random;
};

enum ending { GOOD, REFUSED, PUSHED_BACK, GAVE_UP };

static struct world {
    const struct day *day;
    struct results *results;
    bool is_plain;
    nanos now, phase_began, paused_until, stalled_until;
    unsigned phase, phases, turn;
    uint64_t random;
    double trace_period;
    struct heap events;
    struct event phase_end, pause_end, stall, trace;
    struct station stations[MAX_SERVERS + 2];
    struct replica replicas[MAX_REPLICAS];
    struct source sources[MAX_CROWDS];
    struct list finished;
    struct admission_settings settings;
} world;

/* What the plain proxy served, by crowd and id. */
static struct {
    bool *served;
    size_t size;
} plain_record[MAX_CROWDS];

double draw(uint64_t *state)
{
    return ((double)(random_next(state) >> 11) + 0.5) * 0x1p-53;
}

static double draw_around(uint64_t *state, double mean, double sigma)
{
    if (sigma == 0)
        return mean;
    const double radius = sqrt(-2 * log(draw(state)));
    return mean * exp(sigma * radius * cos(2 * M_PI * draw(state)) - sigma * sigma / 2);
}

static uint64_t dice_for(unsigned crowd, unsigned id, unsigned use)
{
    return random_mix(world.day->seed) + random_mix((uint64_t)id << 8 | crowd << 4 | use);
}

static double or_one(double value)
{
    return value ? value : 1;
}

static void schedule(struct event *event, double delay, void (*happen)(struct event *))
{
    event->happen = happen;
    heap_put(&world.events, &event->node, world.now + (nanos)ceil(MAX(delay, 0) * 1e9));
}

static void cancel(struct event *event)
{
    heap_remove(&world.events, &event->node);
}

static const struct phase *this_phase(void)
{
    return &world.day->phases[MIN(world.phase, world.phases - 1)];
}

static double ramp(double before, double value)
{
    const double done = in_seconds(world.now - world.phase_began) / this_phase()->seconds;
    return this_phase()->ramps && world.phase < world.phases ? before + (value - before) * done
                                                             : value;
}

static const struct phase *last_phase(void)
{
    return this_phase() - this_phase()->ramps;
}

/* Clients */

static void begin_request(struct visit *visit, unsigned index, unsigned tries, nanos began);

static void record(const struct visit *visit, unsigned index, enum ending how, double work,
                   nanos began)
{
    const unsigned id = visit->first_id + index;
    __typeof__(&plain_record[0]) plain = &plain_record[visit->crowd];
    if (id >= plain->size) {
        const size_t size = 2 * (size_t)id + 1;
        plain->served = xrealloc(plain->served, size);
        memset(plain->served + plain->size, 0, size - plain->size);
        plain->size = size;
    }
    if (world.is_plain)
        plain->served[id] = how == GOOD;

    double settled = SETTLING;
    for (size_t i = 0; i < visit->phase; i++)
        settled += world.day->phases[i].seconds;
    struct score *scores[] = {&world.results->scores[visit->phase][visit->crowd],
                              &world.results->total};
    const size_t count = world.day->crowds[visit->crowd].is_outsider ? 1 : COUNT_OF(scores);
    for (size_t i = 0; i < count; i++) {
        struct score *score = scores[i];
        score->asked++;
        score->asked_work += work;
        score->good += how == GOOD;
        score->refused += how == REFUSED && !world.day->crowds[visit->crowd].fails;
        score->pushed_back += how == PUSHED_BACK;
        score->gave_up += how == GAVE_UP;
        score->lost += how != GOOD && plain->served[id];
        score->work += how == GOOD ? work : 0;
        if (i == 0 && how == GOOD && in_seconds(began) > settled)
            histogram_record(&score->latency, world.now - began);
    }
}

static unsigned requests_in_visit(const struct crowd *crowd)
{
    return MAX(crowd->requests, 1);
}

static void end_for_client(struct request *request, enum ending how)
{
    struct visit *visit = request->visit;
    const struct crowd *crowd = request->crowd;
    request->visit = NULL;
    cancel(&request->give_up);
    if (how != GOOD && request->tries < crowd->retries) {
        begin_request(visit, request->index, request->tries + 1, request->began);
        return;
    }

    const unsigned total = requests_in_visit(crowd);
    const bool is_last = ++visit->ended == total;
    visit->work += request->service;
    visit->was_refused |= how == REFUSED;
    visit->has_failed |= how != GOOD && (!crowd->key_gap || request->index + 1 == total);
    if (!crowd->is_page && !crowd->key_gap)
        record(visit, request->index, how, request->service, request->began);
    else if (is_last)
        record(visit, 0,
               visit->was_refused  ? REFUSED
               : visit->has_failed ? GAVE_UP
                                   : GOOD,
               visit->work, visit->began);
    if (is_last)
        free(visit);
    else if (!crowd->key_gap && visit->started < total)
        begin_request(visit, visit->started++, 0, world.now);
}

static void retire_if_done(struct request *request)
{
    if (!request->visit && !request->is_at_gateway && !request->station &&
        !link_is_listed(&request->link)) {
        cancel(&request->answer);
        list_append(&world.finished, &request->link);
    }
}

/* The gateway */

static struct admission *admission_of(const struct request *request)
{
    return request->crowd->is_outsider ? NULL : request->replica->admission;
}

/* What happens during a stall reaches the gateway all at once afterwards, in no order. */
static bool put_off_by_stall(struct event *event)
{
    if (world.now >= world.stalled_until)
        return false;
    schedule(event, in_seconds(world.stalled_until - world.now) + TRANSIT * draw(&world.random),
             event->happen);
    return true;
}

static void on_tick(struct event *event);

static void advance(struct replica *replica)
{
    if (!replica->admission)
        return;
    admission_advance(replica->admission, world.now);
    const bool is_long_over = world.phase == world.phases && world.now > world.phase_began + HOUR;
    if (!replica->tick.node.place && !admission_is_calm(replica->admission) && !is_long_over)
        schedule(&replica->tick, in_seconds(ADMISSION_TICK), on_tick);
}

static void on_tick(struct event *event)
{
    if (!put_off_by_stall(event))
        advance(CONTAINER_OF(event, struct replica, tick));
}

static void conclude(struct request *request, enum outcome outcome)
{
    request->is_at_gateway = false;
    request->replica->in_flight--;
    request->replica->at_server[request->server]--;
    if (admission_of(request)) {
        admission_conclude(admission_of(request), &request->permit, outcome, world.now);
        advance(request->replica);
    }
}

static void on_answer(struct event *event)
{
    if (put_off_by_stall(event))
        return;
    struct request *request = CONTAINER_OF(event, struct request, answer);
    const bool is_error = request->is_pushed_back || request->crowd->fails;
    if (request->is_at_gateway)
        conclude(request, is_error ? OUTCOME_PUSHED_BACK : OUTCOME_ANSWERED);
    if (request->visit)
        end_for_client(request, is_error ? PUSHED_BACK : GOOD);
    retire_if_done(request);
}

/* The upstream */

static void on_work_done(struct event *event);

static void catch_up(struct station *station)
{
    station->work += in_seconds(world.now - station->since) * station->speed;
    station->since = world.now;
}

static void serve(struct station *station, struct request *request)
{
    const double slowness = ramp(or_one(last_phase()->slowness), or_one(this_phase()->slowness));
    const double work = request->service * slowness * station->slowness;
    heap_put(&station->serving, &request->in_service, (int64_t)((station->work + work) * 1e9));
    if (request->crowd->streams)
        schedule(&request->answer, FIRST_TOKEN, on_answer);
}

static void run(struct station *station)
{
    catch_up(station);
    while (station->queued > 0 &&
           (station->serving.count < station->workers || station->discipline == SHARING_TIME)) {
        struct request **first = &station->waiting[station->first++];
        struct request **next = first;
        if (station->discipline == IN_ANY_ORDER)
            next += random_next(&world.random) % (station->last - station->first + 1);
        struct request *request = *next;
        if ((*next = *first))
            (*next)->queued_at = (size_t)(next - station->waiting);
        if (request) {
            station->queued--;
            serve(station, request);
        }
    }
    if (station->queued == 0)
        station->first = station->last = 0;

    const double load = (double)(station->serving.count + station->queued) / station->workers;
    station->speed = 1 / (1 + world.day->thrash * MIN(MAX(load - 1, 0), 20));
    if (station->discipline == SHARING_TIME)
        station->speed /= MAX(load, 1);
    if (world.now < world.paused_until)
        station->speed = 0;
    const struct heap_node *first = heap_first(&station->serving);
    if (first && station->speed > 0)
        schedule(&station->next_end, ((double)first->key * 1e-9 - station->work) / station->speed,
                 on_work_done);
    else
        cancel(&station->next_end);
}

static void leave_station(struct request *request)
{
    struct station *station = request->station;
    request->station = NULL;
    if (request->in_service.place) {
        heap_remove(&station->serving, &request->in_service);
    } else {
        station->waiting[request->queued_at] = NULL;
        station->queued--;
    }
    run(station);
}

static void on_work_done(struct event *event)
{
    const struct station *station = CONTAINER_OF(event, struct station, next_end);
    struct request *request =
        CONTAINER_OF(heap_first(&station->serving), struct request, in_service);
    leave_station(request);
    schedule(&request->answer, TRANSIT, on_answer);
}

/* To the server with the least in flight. */
static void send_on(struct request *request)
{
    const unsigned servers = MAX(world.day->servers, 1), *at_server = request->replica->at_server;
    request->server = world.turn++ % servers;
    for (unsigned i = 0; i < servers; i++)
        request->server = at_server[i] < at_server[request->server] ? i : request->server;
    request->replica->at_server[request->server]++;
    request->replica->in_flight++;
    request->is_sent = true;

    const enum need need = request->crowd->need;
    struct station *station =
        &world.stations[need == NEEDS_WORKER ? request->server : MAX_SERVERS + need - 1];
    uint64_t dice = dice_for(request->visit->crowd, request->visit->first_id + request->index, 1);
    if (draw(&dice) < this_phase()->errors ||
        (station->discipline == PUSHING_BACK && station->serving.count >= station->workers)) {
        request->is_pushed_back = true;
        schedule(&request->answer, TRANSIT, on_answer);
        return;
    }
    if (station->last == station->capacity) {
        station->capacity = 2 * station->capacity + 64;
        station->waiting = xrealloc(station->waiting, station->capacity * sizeof(struct request *));
    }
    request->station = station;
    station->waiting[request->queued_at = station->last++] = request;
    station->queued++;
    run(station);
}

static bool has_room(void *owner, size_t waiting)
{
    (void)waiting;
    const struct replica *replica = owner;
    return !world.day->max_in_flight || replica->in_flight < world.day->max_in_flight;
}

static void grant(void *owner, struct permit *permit)
{
    (void)owner;
    send_on(CONTAINER_OF(permit, struct request, permit));
}

static void refuse(void *owner, struct permit *permit, enum refusal why)
{
    (void)owner;
    struct request *request = CONTAINER_OF(permit, struct request, permit);
    request->is_at_gateway = false;
    end_for_client(request, why == REFUSAL_EXPIRED ? GAVE_UP : REFUSED);
    retire_if_done(request);
}

/* A request's life */

static void on_give_up(struct event *event)
{
    struct request *request = CONTAINER_OF(event, struct request, give_up);
    const bool is_deadline = world.now >= request->permit.deadline;
    const enum on_close on_close = world.day->on_close;
    if (admission_of(request))
        admission_depart(admission_of(request), &request->permit,
                         is_deadline ? DEPARTURE_DEADLINE : DEPARTURE_CLIENT, world.now);
    if (!request->is_sent)
        request->is_at_gateway = false;
    if (request->station && on_close == STOPS_WORK)
        leave_station(request);
    end_for_client(request, GAVE_UP);
    if (request->is_at_gateway && (is_deadline || on_close != STILL_ANSWERS))
        conclude(request, OUTCOME_DROPPED);
    advance(request->replica);
    retire_if_done(request);
}

static void on_arrival(struct event *event)
{
    if (put_off_by_stall(event))
        return;
    static const char *const paths[MAX_CROWDS] = {"/items/1", "/search", "/report", "/poll"};
    static const enum priority priorities[] = {PRIORITY_NORMAL, PRIORITY_CRITICAL, PRIORITY_LOW};
    struct request *request = CONTAINER_OF(event, struct request, arrival);
    const struct crowd *crowd = request->crowd;
    const struct visit *visit = request->visit;
    const double deadline = world.day->deadline ? world.day->deadline : 60;
    permit_init(&request->permit, SLICE("GET"),
                slice_of(crowd->path ? crowd->path : paths[visit->crowd]),
                priorities[crowd->priority], world.now + (nanos)(deadline * 1e9));

    double patience = visit->patience ? visit->patience : deadline;
    if (crowd->is_page)
        patience -= in_seconds(world.now - visit->began);
    if (visit->next_key.node.place)
        patience = in_seconds(visit->next_key.node.key - world.now);
    schedule(&request->give_up, MIN(patience, deadline), on_give_up);

    request->is_at_gateway = patience > 0;
    const unsigned tenant = visit->tenant * MAX_CROWDS + visit->crowd;
    struct replica *replica = request->replica;
    if (patience > 0 && admission_of(request)) {
        admission_request(replica->admission, &request->permit,
                          (struct slice){(const char *)&tenant, sizeof tenant}, world.now);
        advance(replica);
    } else if (patience > 0) {
        send_on(request);
    }
}

static void begin_request(struct visit *visit, unsigned index, unsigned tries, nanos began)
{
    const struct crowd *crowd = &world.day->crowds[visit->crowd];
    uint64_t dice = dice_for(visit->crowd, visit->first_id + index, 0);
    const double cost = or_one(world.day->phases[visit->phase].costs[visit->crowd]);
    struct request *request = xcalloc(1, sizeof *request);
    request->visit = visit;
    request->crowd = crowd;
    request->index = index;
    request->tries = tries;
    request->began = began;
    request->service = draw_around(&dice, crowd->service * cost, crowd->spread);
    request->replica = &world.replicas[random_next(&dice) % MAX(world.day->replicas, 1)];
    schedule(&request->arrival, TRANSIT * (1 + (index < crowd->at_once ? index : 0)), on_arrival);
}

static void on_key(struct event *event)
{
    struct visit *visit = CONTAINER_OF(event, struct visit, next_key);
    const struct crowd *crowd = &world.day->crowds[visit->crowd];
    uint64_t dice = dice_for(visit->crowd, visit->first_id + visit->started, 2);
    begin_request(visit, visit->started++, 0, world.now);
    if (visit->started < crowd->requests)
        schedule(event, draw_around(&dice, crowd->key_gap, 0.5) + TRANSIT, on_key);
}

static void begin_visit(struct source *source)
{
    const struct crowd *crowd = &world.day->crowds[source->crowd];
    struct visit *visit = xmalloc(sizeof *visit);
    *visit = (struct visit){
        .crowd = source->crowd,
        .phase = world.phase,
        .tenant =
            (unsigned)(random_next(&source->random) % (crowd->tenants ? crowd->tenants : 300)),
        .first_id = source->ids,
        .began = world.now,
    };
    visit->patience = draw_around(&source->random, crowd->patience, crowd->patience_spread);
    source->ids += requests_in_visit(crowd);
    if (crowd->key_gap)
        on_key(&visit->next_key);
    while (!crowd->key_gap &&
           visit->started < MIN(MAX(crowd->at_once, 1), requests_in_visit(crowd)))
        begin_request(visit, visit->started++, 0, world.now);
}

/* Arrivals are drawn at the phase's highest rate, and thinned to the present one. */
static void on_source(struct event *event)
{
    struct source *source = CONTAINER_OF(event, struct source, event);
    const double before = last_phase()->rates[source->crowd];
    const double rate = this_phase()->rates[source->crowd], most = MAX(before, rate);
    if (world.now > world.phase_began && draw(&source->random) * most < ramp(before, rate))
        begin_visit(source);
    if (most > 0)
        schedule(event, -log(draw(&source->random)) / most, on_source);
}

/* The day */

static void run_stations(struct event *event)
{
    (void)event;
    for (size_t i = 0; i < COUNT_OF(world.stations); i++)
        run(&world.stations[i]);
}

static void on_stall(struct event *event)
{
    if (world.phase == world.phases || !this_phase()->stalls)
        return;
    uint64_t dice = dice_for(0, (unsigned)(world.now >> 20), 4);
    const double length = draw(&dice) * this_phase()->stalls;
    world.stalled_until = world.now + (nanos)(length * 1e9);
    schedule(event, length * (1 - 4 * log(draw(&dice))), on_stall);
}

static void on_phase_end(struct event *event)
{
    world.phase++;
    world.phase_began = world.now;
    for (size_t i = 0; i < MAX_CROWDS; i++)
        cancel(&world.sources[i].event);
    if (world.phase == world.phases)
        return;

    const struct phase *phase = this_phase();
    schedule(event, phase->seconds, on_phase_end);
    for (size_t i = 0; i < MAX_SERVERS; i++)
        world.stations[i].workers = phase->workers ? phase->workers : world.day->workers;
    world.paused_until = world.now + (nanos)(phase->pause * 1e9);
    schedule(&world.pause_end, phase->pause, run_stations);
    run_stations(NULL);
    on_stall(&world.stall);
    for (size_t i = 0; i < MAX_CROWDS; i++) {
        for (unsigned count = 0; count < phase->bursts[i]; count++)
            begin_visit(&world.sources[i]);
        on_source(&world.sources[i].event);
    }
}

static void on_trace(struct event *event)
{
    struct admission_stats stats;
    const struct admission *admission = world.replicas[0].admission;
    admission_describe(admission, &stats);
    printf("%6.2f phase %u cause %d limit %4.0f in flight %4u waiting %4zu in %4.0f/s out %4.0f/s "
           "baseline %.3f patience %.2f upstream %zu+%u good %u refused %u gave up %u\n",
           in_seconds(world.now), world.phase, stats.cause, stats.limit,
           world.replicas[0].in_flight, admission_waiting(admission), stats.arrival_rate,
           stats.answer_rate, stats.baseline, stats.patience, world.stations[0].serving.count,
           world.stations[0].queued, world.results->total.good, world.results->total.refused,
           world.results->total.gave_up);
    if (world.phase < world.phases)
        schedule(event, world.trace_period, on_trace);
}

static void begin_day(const struct day *day, struct results *results, bool is_plain)
{
    static const struct admission_ops ops = {has_room, grant, refuse};
    *results = (struct results){.ends_calm = true};
    world = (struct world){.day = day, .results = results, .is_plain = is_plain, .phase = ~0U};
    world.random = day->seed;
    world.settings = (struct admission_settings){
        .is_adaptive = true,
        .most_waiting = SIZE_MAX,
        .wall_offset = (nanos)(draw(&world.random) * HOUR),
    };
    list_init(&world.finished);
    while (world.phases < MAX_PHASES && day->phases[world.phases].seconds > 0)
        world.phases++;
    for (unsigned i = 0; i < COUNT_OF(world.stations); i++)
        world.stations[i] = (struct station){
            .workers = i == MAX_SERVERS ? MAX(day->connections, 1) : ROOMY,
            .discipline = i < MAX_SERVERS ? day->discipline : IN_ORDER,
            .slowness = i + 1 == day->servers ? or_one(day->last_server_slowness) : 1};
    for (unsigned i = 0; i < MAX_CROWDS; i++)
        world.sources[i] = (struct source){.crowd = i, .random = dice_for(i, 0, 3)};
    for (unsigned i = 0; !is_plain && i < MAX(day->replicas, 1); i++)
        world.replicas[i].admission =
            admission_create(&ops, &world.replicas[i], &world.settings, 0);
    const char *trace = getenv("TRACE");
    world.trace_period = trace ? strtod(trace, NULL) : 0;
    if (!is_plain && world.trace_period > 0)
        schedule(&world.trace, 0, on_trace);
    on_phase_end(&world.phase_end);
}

static void play(const struct day *day, struct results *results, bool is_plain)
{
    begin_day(day, results, is_plain);
    for (struct heap_node *node; (node = heap_first(&world.events));) {
        struct event *event = CONTAINER_OF(node, struct event, node);
        world.now = node->key;
        cancel(event);
        event->happen(event);
        LIST_FOR_EACH (link, &world.finished)
            free(CONTAINER_OF(link, struct request, link));
        list_init(&world.finished);
    }
    for (size_t i = 0; i < MAX_REPLICAS && world.replicas[i].admission; i++) {
        results->ends_calm &= admission_is_calm(world.replicas[i].admission);
        admission_destroy(world.replicas[i].admission);
    }
    for (size_t i = 0; i < COUNT_OF(world.stations); i++) {
        heap_free(&world.stations[i].serving);
        free(world.stations[i].waiting);
    }
    heap_free(&world.events);
}

void play_day(const struct day *day, struct results *admitted, struct results *plain)
{
    play(day, plain, true);
    play(day, admitted, false);
}

double goodput(const struct day *day, const struct results *results, size_t phase)
{
    const struct phase *it = &day->phases[phase];
    const double workers = it->workers ? it->workers : day->workers;
    const double servers = MAX(day->servers, 1) - 1 + 1 / or_one(day->last_server_slowness);
    double possible[] = {workers * servers, day->connections, INFINITY};
    double asked[COUNT_OF(possible)] = {0}, done = 0, most = 0;
    for (size_t crowd = 0; crowd < MAX_CROWDS; crowd++) {
        asked[day->crowds[crowd].need] += results->scores[phase][crowd].asked_work;
        if (day->crowds[crowd].need != NEEDS_NOTHING)
            done += results->scores[phase][crowd].work;
    }
    const double rise =
        it->ramps ? (it->rates[0] - it[-1].rates[0]) / (it->rates[0] + it[-1].rates[0]) : 0;
    for (size_t need = 0; need < NEEDS_NOTHING; need++)
        for (int step = -49; step < 50; step += 2)
            most += MIN(asked[need] * (1 + rise * step / 50),
                        possible[need] * it->seconds / or_one(it->slowness)) /
                    50;
    return done / most;
}
