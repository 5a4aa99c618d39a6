#include "stalls.h"

#include "linkd/config/config.h"

#include <inttypes.h>
#include <stdlib.h>

/* A turn may take this long on a thread that must never wait, and on one whose job is to compute
 * or to read files. */
#define IO_PATIENCE (100 * MILLISECOND)
#define WORK_PATIENCE (5 * SECOND)

/* A turn still under way after this long, and past its patience, stops systemd's watchdog. */
#define STUCK_AFTER SECOND

/* The lag is that of this period and the one before. */
#define LAG_PERIOD (5 * SECOND)
#define WARNING_INTERVAL (10 * SECOND)

/* One client loop, the control loop, or all the workers of one pool. */
struct group {
    struct link link;
    const char *kind;
    nanos patience;
    nanos lag, earlier_lag;
    uint64_t stalls;
    nanos quiet_until;
    bool is_stalled, was_stalled; /* at this check, and at the last: so a stall counts once */
    bool is_present;
    char name[];
};

static struct group *find_group(struct stalls *stalls, const char *kind, struct slice name,
                                nanos patience)
{
    LIST_FOR_EACH (link, &stalls->groups) {
        struct group *group = CONTAINER_OF(link, struct group, link);
        if (strcmp(group->kind, kind) == 0 && slice_equal(slice_of(group->name), name))
            return group;
    }
    struct group *group = xcalloc(1, sizeof *group + name.len + 1);
    group->kind = kind;
    group->patience = patience;
    memcpy(group->name, name.at, name.len);
    list_append(&stalls->groups, &group->link);
    return group;
}

/* Loops are told apart by where their names are, since a pool may be called `loop`. */
static struct group *group_of(struct stalls *stalls, const char *name)
{
    if (name == loop_name(stalls->control))
        return find_group(stalls, "control", slice_of(name), WORK_PATIENCE);
    if (frontend_owns_name(stalls->frontend, name))
        return find_group(stalls, "client", slice_of(name), IO_PATIENCE);

    const char *number = strrchr(name, '-');
    const struct slice pool = {name, number ? (size_t)(number - name) : strlen(name)};
    const bool computes =
        slice_equal(pool, SLICE(COMPRESSION_POOL)) || slice_equal(pool, SLICE(PASSWORD_POOL));
    return find_group(stalls, "pool", pool, computes ? WORK_PATIENCE : IO_PATIENCE);
}

static void warn(const struct loop_lag *lag, bool is_under_way)
{
    if (is_under_way)
        log_warning("%s has been stuck for %" PRId64 " ms, in: %s", lag->name,
                    lag->busy_for / MILLISECOND, lag->activity);
    else
        log_warning("%s was stuck for %" PRId64 " ms, in: %s", lag->name,
                    lag->longest_turn / MILLISECOND, lag->longest_activity);
}

static void examine(const struct loop_lag *lag, void *context)
{
    struct stalls *stalls = context;
    struct group *group = group_of(stalls, lag->name);
    const nanos longest = MAX(lag->busy_for, lag->longest_turn);
    group->is_present = true;
    group->lag = MAX(group->lag, longest);
    if (longest <= group->patience)
        return;

    const bool is_under_way = lag->busy_for > group->patience;
    group->is_stalled |= is_under_way;
    group->stalls += !group->was_stalled;
    stalls->is_stuck |= is_under_way && lag->busy_for > STUCK_AFTER;
    if (stalls->now >= group->quiet_until) {
        group->quiet_until = stalls->now + WARNING_INTERVAL;
        warn(lag, is_under_way);
    }
}

static void free_group(struct group *group)
{
    link_remove(&group->link);
    free(group);
}

void stalls_check(struct stalls *stalls, nanos now)
{
    const bool is_new_period = now - stalls->period_began >= LAG_PERIOD;
    if (is_new_period)
        stalls->period_began = now;
    stalls->now = now;
    stalls->is_stuck = false;
    loops_measure_lag(examine, stalls);

    LIST_FOR_EACH (link, &stalls->groups) {
        struct group *group = CONTAINER_OF(link, struct group, link);
        if (!group->is_present) {
            free_group(group);
            continue;
        }
        group->was_stalled = group->is_stalled;
        group->is_stalled = group->is_present = false;
        if (is_new_period) {
            group->earlier_lag = group->lag;
            group->lag = 0;
        }
    }
}

void stalls_describe(const struct stalls *stalls, struct snapshot *snapshot)
{
    size_t count = 0;
    LIST_FOR_EACH (link, &stalls->groups)
        count++;
    snapshot->loops.items = ARENA_ARRAY(&snapshot->arena, struct loop_figures, count);
    LIST_FOR_EACH (link, &stalls->groups) {
        const struct group *group = CONTAINER_OF(link, struct group, link);
        snapshot->loops.items[snapshot->loops.count++] = (struct loop_figures){
            .kind = group->kind,
            .name = arena_strdup(&snapshot->arena, group->name),
            .lag = MAX(group->lag, group->earlier_lag),
            .stalls = group->stalls,
        };
    }
}

void stalls_init(struct stalls *stalls, const struct frontend *frontend, const struct loop *control)
{
    *stalls = (struct stalls){.frontend = frontend, .control = control};
    list_init(&stalls->groups);
}

void stalls_free(struct stalls *stalls)
{
    LIST_FOR_EACH (link, &stalls->groups)
        free_group(CONTAINER_OF(link, struct group, link));
}
