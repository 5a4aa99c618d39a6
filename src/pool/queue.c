#include "queue.h"

#include "linkd/base/random.h"

#include <stdlib.h>

/* The waiting jobs of one tenant at one priority. It exists only while there are any. */
struct lane {
    uint64_t tenant;
    enum priority priority;
    size_t length;
    struct list jobs; /* the oldest first */
    struct link in_turns;
    struct heap_node in_longest;
    struct lane *next; /* in its bucket, or among the unused */
};

static struct job *first_job(const struct list *list)
{
    return list_is_empty(list) ? NULL : CONTAINER_OF(list_first(list), struct job, link);
}

static struct job *oldest_of(const struct lane *lane)
{
    return CONTAINER_OF(lane->jobs.ends.next, struct job, in_line);
}

static struct job *newest_of(const struct lane *lane)
{
    return CONTAINER_OF(lane->jobs.ends.prev, struct job, in_line);
}

/* Where the job's lane is linked, or would be. */
static struct lane **place_of(struct queue *queue, const struct job *job)
{
    struct lane **place = &queue->buckets[random_mix(job->tenant_hash) % LANE_BUCKETS];
    while (*place && ((*place)->tenant != job->tenant_hash || (*place)->priority != job->priority))
        place = &(*place)->next;
    return place;
}

static struct lane *open_lane(struct queue *queue, const struct job *job, enum queue_order order)
{
    struct lane *lane = queue->unused ? queue->unused : xcalloc(1, sizeof *lane);
    queue->unused = lane->next;
    *lane = (struct lane){.tenant = job->tenant_hash, .priority = job->priority};
    list_init(&lane->jobs);

    /* Where every request has a tenant of its own, this is what serves the newest first. */
    if (order == SERVE_NEWEST)
        list_prepend(&queue->ranks[job->priority].turns, &lane->in_turns);
    else
        list_append(&queue->ranks[job->priority].turns, &lane->in_turns);
    return lane;
}

static void set_length(struct queue *queue, struct lane *lane, size_t length)
{
    lane->length = length;
    heap_put(&queue->ranks[lane->priority].longest, &lane->in_longest, -(int64_t)length);
}

void queue_add(struct queue *queue, struct job *job, enum queue_order order)
{
    struct lane **place = place_of(queue, job);
    if (!*place)
        *place = open_lane(queue, job, order);
    job->lane = *place;
    list_append(&job->lane->jobs, &job->in_line);
    list_append(&queue->waiting, &job->link);
    set_length(queue, job->lane, job->lane->length + 1);
    queue->length++;
}

void queue_remove(struct queue *queue, struct job *job)
{
    struct lane *lane = job->lane;
    link_remove(&job->link);
    link_remove(&job->in_line);
    queue->length--;
    if (lane->length > 1) {
        set_length(queue, lane, lane->length - 1);
        return;
    }
    heap_remove(&queue->ranks[lane->priority].longest, &lane->in_longest);
    link_remove(&lane->in_turns);
    *place_of(queue, job) = lane->next;
    lane->next = queue->unused;
    queue->unused = lane;
}

static const struct lane *longest_lane(const struct queue *queue, enum priority priority)
{
    return CONTAINER_OF(heap_first(&queue->ranks[priority].longest), struct lane, in_longest);
}

static enum priority lowest_priority(const struct queue *queue)
{
    enum priority priority = PRIORITY_LOW;
    while (list_is_empty(&queue->ranks[priority].turns))
        priority--;
    return priority;
}

/* Its tenant asks for much less than another does. */
static bool is_modest(const struct queue *queue, const struct lane *lane)
{
    return 2 * lane->length < longest_lane(queue, lane->priority)->length;
}

struct job *queue_next(struct queue *queue, enum queue_order order)
{
    if (order == SERVE_IN_ORDER)
        return queue_oldest(queue);

    enum priority priority = PRIORITY_CRITICAL;
    while (list_is_empty(&queue->ranks[priority].turns))
        priority++;
    struct list *turns = &queue->ranks[priority].turns;
    struct lane *lane = CONTAINER_OF(list_first(turns), struct lane, in_turns);
    link_remove(&lane->in_turns);
    list_append(turns, &lane->in_turns);
    return order == SERVE_NEWEST && !is_modest(queue, lane) ? newest_of(lane) : oldest_of(lane);
}

struct job *queue_oldest_spared(const struct queue *queue)
{
    return first_job(&queue->spared);
}

struct job *queue_oldest_unspared(const struct queue *queue)
{
    return first_job(&queue->waiting);
}

struct job *queue_oldest(const struct queue *queue)
{
    return first_job(list_is_empty(&queue->spared) ? &queue->waiting : &queue->spared);
}

bool queue_spare(struct queue *queue, struct job *job)
{
    if (job->priority == lowest_priority(queue) && !is_modest(queue, job->lane))
        return false;
    link_remove(&job->link);
    list_append(&queue->spared, &job->link);
    return true;
}

struct job *queue_victim(const struct queue *queue, struct job *newcomer, enum when_full policy)
{
    const bool drops_oldest = policy == WHEN_FULL_DROP_OLDEST;
    struct job *usual = drops_oldest ? queue_oldest(queue) : newcomer;
    const struct lane *longest = longest_lane(queue, lowest_priority(queue));
    if (usual->priority == longest->priority && usual->lane->length == longest->length)
        return usual;
    return drops_oldest ? oldest_of(longest) : newest_of(longest);
}

void queue_init(struct queue *queue)
{
    *queue = (struct queue){0};
    list_init(&queue->waiting);
    list_init(&queue->spared);
    for (size_t i = 0; i < PRIORITIES; i++)
        list_init(&queue->ranks[i].turns);
}

void queue_destroy(struct queue *queue)
{
    ASSERT(queue->length == 0);
    for (size_t i = 0; i < PRIORITIES; i++)
        heap_free(&queue->ranks[i].longest);
    while (queue->unused) {
        struct lane *lane = queue->unused;
        queue->unused = lane->next;
        free(lane);
    }
}
