#include "pool_world.h"

#include "../../src/pool/gate.h"
#include "linkd/base/random.h"

#include <math.h>
#include <stdlib.h>

#define DAWN (1000 * SECOND)
#define SETTLING 0.3

struct event_at {
    struct heap_node node;
    void (*happen)(struct event_at *event);
};

struct request {
    struct job job;
    struct gate *gate;
    size_t phase, crowd;
    bool is_settled, asks_again;
    bool is_awaited, is_at_upstream;
    struct event_at alarm, answer; /* the first is for its client's leaving, then its deadline */
    struct link in_upstream, in_world;
};

static struct world {
    const struct day *day;
    struct outcome *outcomes;
    struct histogram answers[MAX_PHASES], refusals[MAX_PHASES];
    uint64_t random;
    nanos now, phase_began;
    size_t phase;
    struct heap events;
    struct event_at arrival, tick, burst;
    unsigned connections_free;
    struct list requests;

    struct pool_settings settings;
    struct gate *gates;
    size_t gate_count;

    struct list waiting;
    unsigned waiting_count, busy;
} world;

double random_share(uint64_t *state)
{
    return ((double)(random_next(state) >> 11) + 0.5) / 0x1p53;
}

static double exponential(void)
{
    return -log(random_share(&world.random));
}

static double log_normal(double sigma)
{
    const double normal = sqrt(2 * exponential()) * cos(2 * M_PI * random_share(&world.random));
    return exp(sigma * normal - sigma * sigma / 2);
}

static nanos from_seconds(double seconds)
{
    return (nanos)(seconds * SECOND);
}

static const struct phase *phase_now(void)
{
    return &world.day->phases[world.phase];
}

static void plan(struct event_at *event, nanos when, void (*happen)(struct event_at *))
{
    event->happen = happen;
    heap_put(&world.events, &event->node, when);
}

static struct fate *fate_of(const struct request *request)
{
    return &world.outcomes[request->phase].crowds[request->crowd];
}

static void stop_awaiting(struct request *request)
{
    world.connections_free += request->is_awaited && request->asks_again;
    request->is_awaited = false;
}

static void free_if_finished(struct request *request)
{
    if (request->job.state != STATE_OUTSIDE || request->is_at_upstream)
        return;
    heap_remove(&world.events, &request->alarm.node);
    link_remove(&request->in_world);
    free(request);
}

static void refuse(struct request *request)
{
    fate_of(request)->refused++;
    if (request->is_settled)
        histogram_record(&world.refusals[request->phase], world.now - request->job.submitted_at);
}

static void collect_ended(struct gate *gate)
{
    LIST_FOR_EACH (link, &gate->ended) {
        struct request *request = CONTAINER_OF(link, struct request, job.link);
        link_remove(link);
        if (request->job.end == JOB_DROPPED || request->job.end == JOB_SHED)
            refuse(request);
        stop_awaiting(request);
        free_if_finished(request);
    }
}

static void release(struct request *request)
{
    gate_release(request->gate, &request->job, world.now);
    request->job.state = STATE_OUTSIDE;
    stop_awaiting(request);
    gate_advance(request->gate, world.now);
}

/* The upstream */

static void answer(struct request *request, enum job_result result)
{
    struct gate *gate = request->gate;
    request->is_at_upstream = false;
    if (request->job.state == STATE_IN_SLOT) {
        const bool is_good = request->is_awaited && result == RESULT_SERVED;
        fate_of(request)->good += is_good;
        fate_of(request)->refused_upstream += result == RESULT_OVERLOADED;
        if (is_good && request->is_settled)
            histogram_record(&world.answers[request->phase], world.now - request->job.submitted_at);
        request->job.result = result;
        request->job.reported_at = world.now;
        release(request);
    }
    free_if_finished(request);
    collect_ended(gate);
}

static void on_refused(struct event_at *event)
{
    answer(CONTAINER_OF(event, struct request, answer), RESULT_OVERLOADED);
}

static void on_served(struct event_at *event);

static double cost_of(size_t crowd)
{
    return world.day->crowds[crowd].cost > 0 ? world.day->crowds[crowd].cost : 1;
}

static void fill_upstream_slots(void)
{
    const struct phase *phase = phase_now();
    while (world.waiting_count > 0 && world.busy < phase->slots) {
        struct request *request =
            CONTAINER_OF(list_first(&world.waiting), struct request, in_upstream);
        const double crowding = MIN((double)world.waiting_count / phase->slots, 20);
        const double work = phase->service * cost_of(request->crowd) * log_normal(phase->spread) *
                                (1 + phase->thrash * crowding) +
                            phase->delay;
        link_remove(&request->in_upstream);
        world.waiting_count--;
        world.busy++;
        plan(&request->answer, world.now + from_seconds(work), on_served);
    }
}

static void on_served(struct event_at *event)
{
    world.busy--;
    fill_upstream_slots();
    answer(CONTAINER_OF(event, struct request, answer), RESULT_SERVED);
}

static void send_upstream(struct gate *gate, struct job *job)
{
    (void)gate;
    struct request *request = CONTAINER_OF(job, struct request, job);
    const struct phase *phase = phase_now();
    ASSERT(world.now < job->deadline);
    if (world.day->crowds[request->crowd].hangs)
        return;

    request->is_at_upstream = true;
    if ((phase->refuses && world.busy >= phase->slots) ||
        random_share(&world.random) < phase->refusals) {
        plan(&request->answer, world.now + 200 * MICROSECOND, on_refused);
        return;
    }
    list_append(&world.waiting, &request->in_upstream);
    world.waiting_count++;
    fill_upstream_slots();
}

static bool has_worker(struct gate *gate, bool may_grow, nanos now)
{
    (void)gate, (void)may_grow, (void)now;
    return true;
}

/* Clients */

static void on_alarm(struct event_at *event)
{
    struct request *request = CONTAINER_OF(event, struct request, alarm);
    struct gate *gate = request->gate;
    struct job *job = &request->job;
    const bool is_expired = world.now >= job->deadline;
    stop_awaiting(request);
    if (job->state == STATE_OUTSIDE)
        return;

    if (is_expired)
        gate_cancel(gate, job, RESULT_TIMED_OUT, world.now);
    else
        gate_give_up(gate, job, RESULT_ABANDONED, world.now);
    if (job->state == STATE_IN_SLOT && is_expired) {
        release(request);
        free_if_finished(request);
    } else if (job->state == STATE_IN_SLOT) {
        plan(event, job->deadline, on_alarm);
    }
    collect_ended(gate);
}

static void ask(size_t crowd_index, bool asks_again)
{
    const struct crowd *crowd = &world.day->crowds[crowd_index];
    const double allowed = crowd->timeout > 0 ? crowd->timeout : world.day->deadline;
    const double patience = crowd->patience * (crowd->patience_varies ? exponential() : 1);
    struct gate *gate = &world.gates[random_next(&world.random) % world.gate_count];
    struct request *request = xmalloc(sizeof *request);
    *request = (struct request){
        .job.submitted_at = world.now,
        .job.deadline = world.now + from_seconds(allowed),
        .job.deadline_shortened = crowd->timeout > 0,
        .job.priority = crowd->priority,
        .job.tenant_hash = crowd->is_many_tenants ? random_next(&world.random) : crowd->tenant,
        .job.route = random_mix(crowd->route + 1),
        .job.resource = crowd->shares_url ? crowd_index + 1 : random_next(&world.random),
        .gate = gate,
        .phase = world.phase,
        .crowd = crowd_index,
        .is_settled = world.now - world.phase_began > from_seconds(SETTLING * phase_now()->seconds),
        .asks_again = asks_again,
        .is_awaited = true,
    };
    list_append(&world.requests, &request->in_world);
    fate_of(request)->sent++;
    const double waits = patience > 0 ? MIN(patience, allowed) : allowed;
    plan(&request->alarm, world.now + from_seconds(waits), on_alarm);

    if (gate_submit(gate, &request->job, world.now) != ADMIT_ACCEPTED) {
        refuse(request);
        free_if_finished(request);
    }
    collect_ended(gate);
}

static double total_rate(void)
{
    double total = 0;
    for (size_t i = 0; i < MAX_CROWDS; i++)
        total += phase_now()->rates[i];
    return total;
}

static void on_arrival(struct event_at *event)
{
    double pick = random_share(&world.random) * total_rate();
    size_t crowd = 0;
    while (crowd + 1 < MAX_CROWDS && (pick -= phase_now()->rates[crowd]) > 0)
        crowd++;
    ask(crowd, false);
    plan(event, world.now + from_seconds(exponential() / total_rate()), on_arrival);
}

static void on_burst(struct event_at *event)
{
    (void)event;
    for (unsigned i = 0; i < phase_now()->burst; i++)
        ask(0, false);
}

/* The day */

static void on_tick(struct event_at *event)
{
    for (size_t i = 0; i < world.gate_count; i++) {
        if (gate_needs_ticks(&world.gates[i])) {
            gate_advance(&world.gates[i], world.now);
            collect_ended(&world.gates[i]);
        }
    }
    plan(event, world.now + GATE_TICK, on_tick);
}

static void step(void)
{
    struct event_at *event = CONTAINER_OF(heap_first(&world.events), struct event_at, node);
    world.now = event->node.key;
    heap_remove(&world.events, &event->node);
    event->happen(event);
}

static void play_phase(void)
{
    const struct phase *phase = phase_now();
    const nanos end = world.now + from_seconds(phase->seconds);
    world.phase_began = world.now;
    world.connections_free = phase->connections;
    if (total_rate() > 0)
        plan(&world.arrival, world.now + from_seconds(exponential() / total_rate()), on_arrival);
    plan(&world.burst, (world.now + end) / 2, on_burst);
    fill_upstream_slots();

    while (heap_first(&world.events)->key < end) {
        for (; phase->connections && world.connections_free > 0; world.connections_free--)
            ask(0, true);
        step();
    }
    world.now = end;
    heap_remove(&world.events, &world.arrival.node);

    struct pool_stats stats;
    gate_stats(&world.gates[0], &stats);
    ASSERT(stats.submitted == stats.completed + stats.rejected + stats.queue + stats.active);
    world.outcomes[world.phase].limit = (unsigned)stats.limit;
    world.outcomes[world.phase].is_shedding = stats.shedding;
}

static void sum_up(size_t index)
{
    const struct phase *phase = &world.day->phases[index];
    struct outcome *outcome = &world.outcomes[index];
    double sent = 0, good = 0;
    for (size_t i = 0; i < MAX_CROWDS; i++) {
        sent += world.day->crowds[i].hangs ? 0 : outcome->crowds[i].sent * cost_of(i);
        good += outcome->crowds[i].good * cost_of(i);
    }
    outcome->goodput = good / MIN(sent, phase->slots / phase->service * phase->seconds);
    outcome->p99 =
        (double)histogram_quantile(&world.answers[index], 0.99) / SECOND / phase->service;
    outcome->refusal = (double)histogram_quantile(&world.refusals[index], 0.5) / SECOND;
}

static void open_gates(void)
{
    static const struct gate_ops ops = {.has_worker = has_worker, .start = send_upstream};
    const struct day *day = world.day;
    const unsigned slots = day->max_in_flight ? day->max_in_flight : 256;
    world.settings = (struct pool_settings){.max_threads = 1,
                                            .requests_per_thread = slots,
                                            .max_in_flight = slots,
                                            .queue = 1024,
                                            .adaptive = !day->is_fixed};
    world.gate_count = MAX(day->replicas, 1);
    world.gates = xcalloc(world.gate_count, sizeof *world.gates);
    const double wall_clock = 1000 * random_share(&world.random);
    for (size_t i = 0; i < world.gate_count; i++) {
        gate_init(&world.gates[i], &ops, &world.settings, world.now);
        world.gates[i].limiter.wall_offset =
            from_seconds(wall_clock + day->clock_error * random_share(&world.random));
    }
}

void play_day(const struct day *day, struct outcome outcomes[MAX_PHASES])
{
    world = (struct world){.day = day, .outcomes = outcomes, .random = day->seed, .now = DAWN};
    memset(outcomes, 0, MAX_PHASES * sizeof *outcomes);
    list_init(&world.requests);
    list_init(&world.waiting);
    open_gates();
    plan(&world.tick, world.now, on_tick);

    size_t phases = 0;
    for (; phases < MAX_PHASES && day->phases[phases].name; phases++) {
        world.phase = phases;
        play_phase();
    }
    while (!list_is_empty(&world.requests))
        step();
    for (size_t i = 0; i < phases; i++)
        sum_up(i);

    for (size_t i = 0; i < world.gate_count; i++)
        gate_destroy(&world.gates[i]);
    free(world.gates);
    heap_free(&world.events);
}
