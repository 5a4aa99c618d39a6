/* A higher priority always goes first. Within one, the queue is in one of two states:
 *
 *                       delayed clients are seen to leave
 *     HOLDING -------------------------------------------------------> SHEDDING
 *     tenants take turns, <------------------------------------------- the newest go first, and
 *     each oldest first    they turn out to stay, or few are refused   the others are refused
 *
 * Holding only moves the wait from the upstream to here. Refusing can lose what a plain proxy would
 * have served, so it needs proof, and goes on needing it. The requests that were waiting when it
 * began are parked, and none is refused until their clients have had time to outwait the others.
 * A few later ones are parked too, and each client that stays begins the proof again.
 *
 * A page needs all of its requests. So while shedding, a tenant in the middle of a visit goes
 * before a new one, and one whose visit a refusal has spoiled goes last. */
#include "queue.h"

#include "linkd/base/random.h"

#include <stdlib.h>

/* The most requests in one visit. A tenant that asks for more without a pause is heavy. */
#define VISIT 64

/* While shedding, heavy tenants get one turn in this many, so that they are slowed but not starved.
 */
#define HEAVY_TURN 8

/* At most one in this many of those that would be refused is parked. */
#define PARK_ONE_IN 16

/* The proof takes this share of the clients' patience: long enough for some to outwait it. */
#define PROOF 0.5

/* Idle tenants are remembered for their visits, up to this many. */
#define MOST_IDLE 4096
#define BUCKETS 4096

/* One tenant's requests at one priority. */
struct tenant {
    uint64_t key;
    enum priority priority;
    struct tenant *next; /* in its bucket */
    struct list waiting; /* the oldest first */
    size_t length;
    enum band band;
    struct link link; /* in that band, or among the idle */
    struct heap_node in_longest;

    unsigned visit; /* its requests since it last paused */
    bool was_refused;
    size_t longest;  /* that its queue has been since it was empty */
    double grown_at; /* when it became that */
    double visit_began, active_at, left_at;
};

static struct permit *oldest_in(const struct list *list)
{
    return list_is_empty(list) ? NULL : CONTAINER_OF(list_first(list), struct permit, in_queue);
}

static struct permit *request_of(const struct tenant *tenant, bool is_newest)
{
    const struct list *waiting = &tenant->waiting;
    return CONTAINER_OF(is_newest ? list_last(waiting) : list_first(waiting), struct permit,
                        in_tenant);
}

/* Tenants */

static struct tenant **find(const struct queue *queue, uint64_t key, enum priority priority)
{
    struct tenant **place = &queue->buckets[random_mix(key) % BUCKETS];
    while (*place && ((*place)->key != key || (*place)->priority != priority))
        place = &(*place)->next;
    return place;
}

static void forget_tenants(struct queue *queue, size_t most)
{
    for (; queue->idle_count > most; queue->idle_count--) {
        struct tenant *tenant = CONTAINER_OF(list_first(&queue->idle), struct tenant, link);
        link_remove(&tenant->link);
        *find(queue, tenant->key, tenant->priority) = tenant->next;
        free(tenant);
    }
}

static struct tenant *tenant_of(struct queue *queue, const struct permit *permit)
{
    if (!queue->buckets)
        queue->buckets = xcalloc(BUCKETS, sizeof(struct tenant *));
    forget_tenants(queue, MOST_IDLE);
    struct tenant **place = find(queue, permit->tenant_key, permit->priority);
    if (!*place) {
        *place = xmalloc(sizeof **place);
        **place = (struct tenant){.key = permit->tenant_key,
                                  .priority = permit->priority,
                                  .active_at = LONG_AGO,
                                  .left_at = LONG_AGO};
        list_init(&(*place)->waiting);
        list_append(&queue->idle, &(*place)->link);
        queue->idle_count++;
    }
    return *place;
}

static bool is_heavy(const struct tenant *tenant)
{
    return tenant->visit + tenant->length >= VISIT;
}

/* A heavy tenant is many clients or a batch job, so it is judged by its own departures. */
static bool is_patient(const struct queue *queue, const struct tenant *tenant, double now)
{
    return is_heavy(tenant) && now - tenant->left_at > 4 * queue->patience;
}

static enum band band_of(const struct queue *queue, const struct tenant *tenant)
{
    if (!queue->is_shedding)
        return BAND_VISITING;
    if (is_heavy(tenant))
        return BAND_HEAVY;
    return tenant->was_refused ? BAND_REFUSED : tenant->visit ? BAND_VISITING : BAND_NEW;
}

/* Puts it at the back of the list that it now belongs in. */
static void file_last(struct queue *queue, struct tenant *tenant)
{
    struct rank *rank = &queue->ranks[tenant->priority];
    tenant->band = band_of(queue, tenant);
    link_remove(&tenant->link);
    list_append(tenant->length ? &rank->bands[tenant->band] : &queue->idle, &tenant->link);
}

static void set_length(struct queue *queue, struct tenant *tenant, size_t length)
{
    struct heap *longest = &queue->ranks[tenant->priority].longest;
    const bool was_idle = tenant->length == 0;
    queue->idle_count += (size_t)(length == 0) - was_idle;
    tenant->length = length;
    if (length)
        heap_put(longest, &tenant->in_longest, -(int64_t)length);
    else
        heap_remove(longest, &tenant->in_longest);
    if (was_idle || length == 0 || tenant->band != band_of(queue, tenant))
        file_last(queue, tenant);
}

static void leave_tenant(struct queue *queue, struct permit *permit)
{
    link_remove(&permit->in_queue);
    if (!permit->tenant)
        return;
    link_remove(&permit->in_tenant);
    set_length(queue, permit->tenant, permit->tenant->length - 1);
    permit->tenant = NULL;
}

/* Order */

void queue_add(struct queue *queue, struct permit *permit, double now)
{
    struct tenant *tenant = permit->tenant = tenant_of(queue, permit);
    if (tenant->length == 0 && now - tenant->active_at > 2 * queue->latency + BRIEF) {
        tenant->visit = 0;
        tenant->visit_began = now;
        tenant->was_refused = false;
    }
    permit->queue = queue;
    list_append(&queue->fresh, &permit->in_queue);
    list_append(&tenant->waiting, &permit->in_tenant);
    if (tenant->length == 0 || tenant->length >= tenant->longest + tenant->longest / RECENT) {
        tenant->longest = tenant->length + 1;
        tenant->grown_at = now;
    }
    set_length(queue, tenant, tenant->length + 1);
    queue->ranks[permit->priority].length++;
    queue->length++;
}

void queue_remove(struct queue *queue, struct permit *permit)
{
    leave_tenant(queue, permit);
    queue->ranks[permit->priority].length--;
    queue->length--;
}

enum priority queue_highest(const struct queue *queue)
{
    enum priority priority = PRIORITY_CRITICAL;
    while (queue->ranks[priority].length == 0)
        priority++;
    return priority;
}

enum priority queue_lowest(const struct queue *queue)
{
    enum priority priority = PRIORITY_LOW;
    while (queue->ranks[priority].length == 0)
        priority--;
    return priority;
}

static struct permit *older(struct permit *a, struct permit *b)
{
    return !a || (b && b->arrived < a->arrived) ? b : a;
}

struct permit *queue_oldest(const struct queue *queue)
{
    struct permit *oldest = older(oldest_in(&queue->spared), oldest_in(&queue->fresh));
    for (size_t i = 0; i < PRIORITIES; i++)
        oldest = older(oldest, oldest_in(&queue->ranks[i].parked));
    return oldest;
}

static struct tenant *next_tenant(struct queue *queue, const struct rank *rank)
{
    enum band band = BAND_VISITING;
    if (++queue->turns % HEAVY_TURN == 0 && !list_is_empty(&rank->bands[BAND_HEAVY]))
        band = BAND_HEAVY;
    while (list_is_empty(&rank->bands[band]))
        band++;
    const struct list *turns = &rank->bands[band];
    const bool is_newest = band == BAND_NEW || band == BAND_REFUSED;
    return CONTAINER_OF(is_newest ? list_last(turns) : list_first(turns), struct tenant, link);
}

/* A batch job sends a request for each answer, so its queue is deep and steady. Equal turns would
 * give it more than a plain proxy does, so it yields its turn to a request older than its own. */
static struct tenant *yield_turn(struct queue *queue, struct tenant *tenant, double now)
{
    const struct permit *oldest = oldest_in(&queue->fresh);
    const bool is_batch = is_heavy(tenant) && tenant->length >= RECENT &&
                          2 * tenant->length > tenant->longest && now - tenant->grown_at > REST;
    if (!is_batch || queue->is_shedding || !oldest || oldest->priority != tenant->priority)
        return tenant;
    file_last(queue, tenant);
    return oldest->tenant;
}

struct permit *queue_take(struct queue *queue, double now)
{
    const struct rank *rank = &queue->ranks[queue_highest(queue)];
    struct permit *permit;
    if (rank->longest.count == 0) {
        permit = CONTAINER_OF(list_last(&rank->parked), struct permit, in_queue);
    } else {
        struct tenant *tenant = yield_turn(queue, next_tenant(queue, rank), now);
        permit =
            request_of(tenant, tenant->band != BAND_VISITING && !is_patient(queue, tenant, now));
        tenant->visit = MIN(tenant->visit + 1, VISIT);
        tenant->active_at = now;
        tenant->was_refused &= tenant->length > 1;
        file_last(queue, tenant);
    }
    queue->served++;
    queue_remove(queue, permit);
    return permit;
}

struct permit *queue_victim(const struct queue *queue, struct permit *newcomer,
                            enum when_full policy)
{
    const struct rank *rank = &queue->ranks[queue_lowest(queue)];
    if (!list_is_empty(&rank->parked))
        return oldest_in(&rank->parked);
    const bool drops_oldest = policy == WHEN_FULL_DROP_OLDEST;
    struct permit *usual =
        drops_oldest || newcomer->queue != queue ? queue_oldest(queue) : newcomer;
    const struct tenant *longest =
        CONTAINER_OF(heap_first(&rank->longest), struct tenant, in_longest);
    if (usual->priority == longest->priority && usual->tenant->length == longest->length)
        return usual;
    return request_of(longest, !drops_oldest);
}

/* Shedding */

/* Puts a parked request back, ahead of its tenant's others. */
static void unpark(struct queue *queue, struct permit *permit)
{
    struct tenant *tenant = permit->tenant = tenant_of(queue, permit);
    link_remove(&permit->in_queue);
    list_prepend(&queue->spared, &permit->in_queue);
    list_prepend(&tenant->waiting, &permit->in_tenant);
    set_length(queue, tenant, tenant->length + 1);
    link_remove(&tenant->link);
    list_prepend(&queue->ranks[permit->priority].bands[tenant->band], &tenant->link);
}

static void set_shedding(struct queue *queue, bool is_shedding, double now)
{
    queue->is_shedding = is_shedding;
    queue->proof_began = queue->parked_at = queue->reviewed_at = now;
    queue->served = queue->refused = 0;
    queue->has_refused = false;
    queue->losses = is_shedding ? EVIDENCE : 0;
    for (struct rank *rank = queue->ranks; rank < queue->ranks + PRIORITIES; rank++) {
        for (enum band band = 0; band < BANDS; band++) {
            struct list tenants;
            list_take_all(&tenants, &rank->bands[band]);
            LIST_FOR_EACH (link, &tenants)
                file_last(queue, CONTAINER_OF(link, struct tenant, link));
        }
        while (!list_is_empty(&rank->parked))
            unpark(queue, CONTAINER_OF(list_last(&rank->parked), struct permit, in_queue));
    }
    while (!list_is_empty(&queue->spared)) { /* the next proof must see them too */
        struct link *link = list_last(&queue->spared);
        link_remove(link);
        list_prepend(&queue->fresh, link);
    }
}

void queue_stop_shedding(struct queue *queue, double now)
{
    set_shedding(queue, false, now);
}

static bool has_outwaited(const struct queue *queue, double since, double now)
{
    return now - since > HALF_DOUBLING * queue->patience;
}

/* A client that is still waiting would end the shedding as soon as it began. */
static bool has_stayer(const struct queue *queue, double now)
{
    const struct permit *oldest = queue_oldest(queue);
    return oldest && has_outwaited(queue, oldest->arrived, now) &&
           !is_patient(queue, oldest->tenant, now);
}

static void note_stayer(struct queue *queue, double now)
{
    queue->losses--;
    queue->proof_began = now;
}

void queue_note_loss(struct queue *queue, const struct permit *permit, double now)
{
    /* Requests that one tenant gives up together, as when a page is closed, are one departure. */
    struct tenant *tenant = tenant_of(queue, permit);
    if (now - tenant->left_at < in_seconds(ADMISSION_TICK))
        return;
    tenant->left_at = now;

    /* A visit is lost as a whole, so its earlier answers were no sign of patience after all. */
    const bool is_visit = tenant->visit >= EVIDENCE && !is_heavy(tenant);
    const double since = is_visit ? MIN(tenant->visit_began, permit->arrived) : permit->arrived;
    blend(&queue->patience, now - since, queue->losses > 0 ? RECENT / 2 : 1);
    queue->losses += 1 + (is_visit ? MIN((double)tenant->visit / RECENT, 2) : 0);
    queue->losses = MIN(queue->losses, EVIDENCE);
    if (queue->is_shedding || queue->losses < EVIDENCE)
        return;
    if (has_stayer(queue, now))
        queue->losses = 0;
    else
        set_shedding(queue, true, now);
}

void queue_note_stranded(struct queue *queue, double waited)
{
    queue->losses = MAX(queue->losses, EVIDENCE);
    queue->patience = waited;
}

void queue_note_answer(struct queue *queue, const struct permit *permit, double now)
{
    const double sent = permit->place.sent;
    if (queue->is_shedding) {
        if (sent < queue->proof_began && has_outwaited(queue, sent, now))
            note_stayer(queue, now);
    } else if (sent - permit->arrived > BRIEF) {
        const double weight = has_outwaited(queue, permit->arrived, now) ? 1 : 1.0 / RECENT;
        queue->losses = MAX(queue->losses - weight, 0);
    }
}

/* A parked request whose client has outwaited the others is served, and speaks against shedding. */
static void review(struct queue *queue, double now)
{
    for (struct rank *rank = queue->ranks; rank < queue->ranks + PRIORITIES; rank++) {
        for (struct permit *permit;
             (permit = oldest_in(&rank->parked)) && has_outwaited(queue, permit->arrived, now);) {
            unpark(queue, permit);
            note_stayer(queue, now);
        }
    }
    const bool is_due = now - queue->reviewed_at > MAX(queue->rest, RECENT * queue->latency);
    if (queue->losses <= 0 || (is_due && queue->refused * USUAL <= queue->served)) {
        set_shedding(queue, false, now);
    } else if (is_due) {
        queue->reviewed_at = now;
        queue->served = queue->refused = 0;
    }
}

/* Others deserve to be refused first, or it is part of a visit that has begun well. */
static bool is_spared(const struct queue *queue, const struct permit *permit, double now)
{
    const struct tenant *tenant = permit->tenant;
    const struct tenant *longest = CONTAINER_OF(heap_first(&queue->ranks[permit->priority].longest),
                                                struct tenant, in_longest);
    const bool is_modest = is_heavy(longest) && !is_patient(queue, longest, now) &&
                           tenant->length * APART < longest->length;
    return is_modest || permit->priority < queue_lowest(queue) || is_patient(queue, tenant, now) ||
           (tenant->band == BAND_VISITING && permit->arrived > queue->proof_began);
}

static bool should_park(struct queue *queue, const struct permit *permit, double now)
{
    if (queue->is_in_doubt || permit->arrived <= queue->proof_began)
        return true;
    if (++queue->refused_since_parking < PARK_ONE_IN ||
        now - queue->parked_at < queue->patience / RECENT)
        return false;
    queue->refused_since_parking = 0;
    queue->parked_at = now;
    return true;
}

struct permit *queue_shed(struct queue *queue, double now)
{
    if (queue->is_shedding)
        review(queue, now);

    /* A slow upstream frees a place seldom, and some request should be waiting when it does. */
    const double hold = MAX(MIN(queue->latency, queue->patience / 4), BRIEF);
    const bool is_proving = now - queue->proof_began < PROOF * queue->patience;
    for (struct permit *permit; queue->is_shedding && (permit = oldest_in(&queue->fresh)) &&
                                now - permit->arrived > hold;) {
        if (is_proving && permit->arrived > queue->proof_began)
            break;
        if (is_spared(queue, permit, now)) {
            link_remove(&permit->in_queue);
            list_append(&queue->spared, &permit->in_queue);
            continue;
        }
        struct tenant *tenant = permit->tenant;
        tenant->was_refused = true;
        tenant->active_at = now;
        tenant->visit = MIN(tenant->visit + 1, VISIT);
        queue->refused++;
        if (!should_park(queue, permit, now)) {
            queue->has_refused = true;
            queue_remove(queue, permit);
            return permit;
        }
        leave_tenant(queue, permit);
        list_append(&queue->ranks[permit->priority].parked, &permit->in_queue);
    }
    return NULL;
}

void queue_init(struct queue *queue)
{
    *queue = (struct queue){0};
    list_init(&queue->fresh);
    list_init(&queue->spared);
    list_init(&queue->idle);
    for (struct rank *rank = queue->ranks; rank < queue->ranks + PRIORITIES; rank++) {
        list_init(&rank->parked);
        for (enum band band = 0; band < BANDS; band++)
            list_init(&rank->bands[band]);
    }
}

void queue_forget(struct queue *queue)
{
    ASSERT(queue->length == 0);
    forget_tenants(queue, 0);
    free(queue->buckets);
    for (size_t i = 0; i < PRIORITIES; i++)
        heap_free(&queue->ranks[i].longest);
    queue_init(queue);
}
