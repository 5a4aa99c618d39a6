/* The candidates of one priority are a tier, and a tier is a ring in the order of their hashes. A
 * pick looks at one window of that ring, which in a small tier is the whole.
 *
 * For a request that may go anywhere, the window is drawn by its weight, and those in it take
 * turns. For a sticky one it is the window that follows the request's hash, and the member with
 * the best claim to that hash wins (rendezvous hashing). */
#include "balancer.h"

#include "linkd/base/random.h"

#include <math.h>

#define TURN_WINDOW 16
#define STICKY_WINDOW 64 /* sessions are spread evenly to within about 1 / sqrt() of this */
#define MAX_SALTS 256

#define TURN ((int64_t)1 << 40) /* in `credit`; far more than any window's weight */
#define MAX_TURNS_OWED 16
#define MAX_ALLOWANCE 2.0

struct tier {
    struct candidate **items;
    size_t count;
};

struct window {
    struct candidate *items[TURN_WINDOW];
    size_t count;
};

/* The best comes first. */
enum rank { RANK_PROBE, RANK_READY, RANK_CAPPED, RANK_DOWN, RANK_EXCLUDED };

/* Tiers */

/* The one that starts at `first`, which is empty past the last. */
static struct tier tier_at(const struct candidates *candidates, struct candidate **first)
{
    return (struct tier){first,
                         first < candidates->items + candidates->count ? (*first)->tier_size : 0};
}

#define FOR_EACH_TIER(tier, candidates)                                           \
    for (struct tier tier = tier_at(candidates, (candidates)->items); tier.count; \
         tier = tier_at(candidates, tier.items + tier.count))

/* `index` is less than twice round. */
static struct candidate *round_the_ring(struct tier tier, size_t index)
{
    return tier.items[index < tier.count ? index : index - tier.count];
}

/* The first whose key is at least `wanted`, or the tier's count. */
static size_t search(struct tier tier, uint64_t (*key)(const struct candidate *), uint64_t wanted)
{
    size_t low = 0, high = tier.count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (key(tier.items[middle]) < wanted)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static uint64_t hash_of(const struct candidate *candidate)
{
    return candidate->entry.hash;
}

static uint64_t weight_upto(const struct candidate *candidate)
{
    return candidate->weight_upto;
}

/* Those that left took their credit along, so the rest is brought back to a sum of nothing. */
static void arrange_tier(struct tier tier)
{
    uint64_t weight = 0;
    int64_t credit = 0, open = 0;
    for (size_t i = 0; i < tier.count; i++) {
        struct candidate *each = tier.items[i];
        if (!each->entry.is_draining) {
            weight += each->entry.weight;
            credit += each->credit;
            open++;
        }
        each->weight_upto = weight;
    }
    const int64_t excess = open ? credit / open : 0;
    for (size_t i = 0; i < tier.count; i++)
        tier.items[i]->credit =
            tier.items[i]->entry.is_draining ? 0 : tier.items[i]->credit - excess;
    tier.items[0]->tier_size = tier.count;
}

void candidates_arrange(const struct candidates *candidates)
{
    struct candidate **const items = candidates->items;
    for (size_t first = 0, end = 1; end <= candidates->count; end++) {
        if (end == candidates->count ||
            items[end]->entry.priority != items[first]->entry.priority) {
            arrange_tier((struct tier){items + first, end - first});
            first = end;
        }
    }
}

struct candidate *candidates_find(const struct candidates *candidates, const struct member *member,
                                  uint64_t hash)
{
    FOR_EACH_TIER (tier, candidates)
        for (size_t i = search(tier, hash_of, hash);
             i < tier.count && tier.items[i]->entry.hash == hash; i++)
            if (tier.items[i]->entry.member == member)
                return tier.items[i];
    return NULL;
}

struct candidate *candidate_take(struct candidate *candidate, bool is_probe)
{
    candidate->is_probe = is_probe;
    candidate->entry.member->in_flight++;
    candidate->entry.member->requests++;
    return candidate;
}

static enum rank rank_of(const struct member *member, const struct member_filter *filter, nanos now)
{
    if (filter && !filter->allows(member, filter->context))
        return RANK_EXCLUDED;
    if (member_is_up(member))
        return member->allowance >= 1 ? RANK_READY : RANK_CAPPED;
    /* A retry is no time to gamble. */
    return !filter && member_is_due_a_probe(member, now) ? RANK_PROBE : RANK_DOWN;
}

/* Taking turns */

/* Where a window starts. Drawing a member by weight, and then any window that holds it, draws each
 * window by its weight. A member's share of its windows then adds up to its share of the tier. */
static size_t draw_start(struct tier tier, uint64_t *random_state)
{
    if (tier.count <= TURN_WINDOW)
        return 0;
    const uint64_t weight = tier.items[tier.count - 1]->weight_upto;
    const uint64_t random = random_next(random_state);
    const size_t drawn = search(tier, weight_upto, random / TURN_WINDOW % MAX(weight, 1) + 1);
    return (drawn + tier.count - random % TURN_WINDOW) % tier.count;
}

static void look_through(struct window *window, struct tier tier, size_t start)
{
    window->count = 0;
    for (size_t i = 0; i < MIN(tier.count, TURN_WINDOW); i++) {
        struct candidate *each = round_the_ring(tier, start + i);
        if (!each->entry.is_draining)
            window->items[window->count++] = each;
    }
}

static bool goes_before(const struct candidate *one, const struct candidate *other)
{
    return one->credit != other->credit ? one->credit > other->credit
                                        : one->entry.place < other->entry.place;
}

/* Smooth weighted round robin among those of one rank, so a weight is a share of the requests. One
 * that already has more than that share of those in flight is passed over, and keeps its turn for
 * a while: among equals it soon makes it up, and a slow one never does. */
static struct candidate *take_turns(const struct window *window, enum rank rank)
{
    uint64_t total_weight = 0, total_load = 1;
    for (size_t i = 0; i < window->count; i++) {
        struct candidate *each = window->items[i];
        each->load = each->entry.member->in_flight;
        total_weight += each->rank == rank ? each->entry.weight : 0;
        total_load += each->rank == rank ? each->load : 0;
    }
    ASSERT(total_weight > 0);

    struct candidate *chosen = NULL;
    const int64_t unit = TURN / (int64_t)total_weight;
    int64_t granted = 0;
    for (size_t i = 0; i < window->count; i++) {
        struct candidate *each = window->items[i];
        if (each->rank != rank)
            continue;
        const int64_t before = each->credit;
        each->credit = MIN(before + each->entry.weight * unit, MAX_TURNS_OWED * TURN);
        granted += each->credit - before;
        const bool has_room = each->load * total_weight < each->entry.weight * total_load;
        if (has_room && (!chosen || goes_before(each, chosen)))
            chosen = each;
    }
    ASSERT(chosen);
    chosen->credit -= granted;
    return candidate_take(chosen, rank == RANK_PROBE || rank == RANK_DOWN);
}

static void grant_allowances(const struct window *window, nanos now)
{
    double total_weight = 0;
    for (size_t i = 0; i < window->count; i++)
        if (member_is_up(window->items[i]->entry.member))
            total_weight += window->items[i]->entry.weight;

    for (size_t i = 0; i < window->count; i++) {
        const struct roster_entry *entry = &window->items[i]->entry;
        if (!member_is_up(entry->member))
            continue;
        const double cap = member_share_cap(entry->member, now);
        const double grant = cap < 1 ? cap * entry->weight / total_weight : 1;
        entry->member->allowance = MIN(entry->member->allowance + grant, MAX_ALLOWANCE);
    }
}

/* NULL if the window has none as good as `worst`. */
static struct candidate *pick_in_window(const struct window *window,
                                        const struct member_filter *filter, enum rank worst,
                                        nanos now)
{
    grant_allowances(window, now);
    unsigned best = RANK_EXCLUDED;
    for (size_t i = 0; i < window->count; i++) {
        struct candidate *each = window->items[i];
        each->rank = rank_of(each->entry.member, filter, now);
        best = MIN(best, each->rank);
    }
    if (best > worst)
        return NULL;

    struct candidate *chosen = take_turns(window, best);
    struct member *member = chosen->entry.member;
    if (best == RANK_PROBE)
        member_begin_probe(member, now);
    member->allowance = MAX(member->allowance - 1, 0);
    return chosen;
}

/* The first tier's window is drawn once for a pick, or those in trouble would be drawn too seldom.
 */
static size_t start_in(struct tier tier, struct pick *pick)
{
    if (tier.items != pick->candidates->items)
        return draw_start(tier, &pick->candidates->random_state);
    if (!pick->spot)
        pick->spot = 1 + draw_start(tier, &pick->candidates->random_state);
    return pick->spot - 1;
}

static struct candidate *pick_by_turns(struct pick *pick, enum rank worst, nanos now)
{
    FOR_EACH_TIER (tier, pick->candidates) {
        const size_t start = start_in(tier, pick);
        for (size_t seen = 0; seen < tier.count; seen += TURN_WINDOW) {
            struct window window;
            look_through(&window, tier, (start + seen) % tier.count);
            struct candidate *chosen = pick_in_window(&window, pick->filter, worst, now);
            if (chosen)
                return chosen;
        }
    }
    return NULL;
}

static struct candidate *take_turns_if_calm(struct tier tier, struct pick *pick)
{
    struct window window;
    look_through(&window, tier, start_in(tier, pick));
    for (size_t i = 0; i < window.count; i++) {
        if (!window.items[i]->entry.member->is_calm)
            return NULL;
        window.items[i]->rank = RANK_READY;
    }
    return window.count > 0 ? take_turns(&window, RANK_READY) : NULL;
}

/* Sticking */

/* Each member draws a time from an exponential distribution whose rate is its weight, and the
 * earliest wins. So a member that comes or goes moves only the sessions that it wins. */
static struct candidate *sticky_owner(struct tier tier, uint64_t key, uint16_t salt)
{
    const uint64_t hash = random_mix(key + salt);
    const size_t start = search(tier, hash_of, hash);
    struct candidate *owner = NULL;
    double earliest = INFINITY;
    for (size_t i = 0; i < MIN(tier.count, STICKY_WINDOW); i++) {
        struct candidate *each = round_the_ring(tier, start + i);
        const double uniform = (double)((random_mix(hash ^ each->entry.hash) >> 11) + 1) * 0x1p-53;
        const double time = -log(uniform) / each->entry.weight;
        if (time < earliest) {
            earliest = time;
            owner = each;
        }
    }
    return owner;
}

static bool welcomes(const struct candidate *candidate, enum session session)
{
    return !candidate->entry.is_draining || session == SESSION_OLD;
}

static bool can_serve(const struct candidate *candidate, const struct member_filter *filter,
                      enum session session, nanos now)
{
    return welcomes(candidate, session) &&
           rank_of(candidate->entry.member, filter, now) < RANK_DOWN;
}

static struct candidate *stick_to(struct candidate *candidate, struct stickiness *stickiness,
                                  bool is_probe)
{
    if (stickiness->session == SESSION_NEW)
        stickiness->session = SESSION_MOVED;
    return candidate_take(candidate, is_probe);
}

static struct candidate *stick_if_calm(struct tier tier, struct stickiness *stickiness)
{
    struct candidate *owner = sticky_owner(tier, stickiness->key, stickiness->salt);
    return owner->entry.member->is_calm && welcomes(owner, stickiness->session)
               ? stick_to(owner, stickiness, false)
               : NULL;
}

static bool has_room_for_sessions(struct tier tier, const struct member_filter *filter, nanos now)
{
    for (size_t i = 0; i < tier.count; i++)
        if (can_serve(tier.items[i], filter, SESSION_NEW, now))
            return true;
    return false;
}

/* Tries the next salts in order, so that every replica finds the same new owner. A session does not
 * leave a server that is up for having failed one request there. */
static struct candidate *find_owner(struct tier tier, const struct pick *pick, nanos now)
{
    struct stickiness *stickiness = pick->stickiness;
    struct candidate *owner = sticky_owner(tier, stickiness->key, stickiness->salt);
    if (can_serve(owner, pick->filter, stickiness->session, now))
        return owner;
    if (!has_room_for_sessions(tier, pick->filter, now))
        return NULL;

    const bool stays = stickiness->session == SESSION_OLD && member_is_up(owner->entry.member);
    for (unsigned i = 1; i < MAX_SALTS; i++) {
        const uint16_t salt = (uint16_t)(stickiness->salt + i);
        owner = sticky_owner(tier, stickiness->key, salt);
        if (!can_serve(owner, pick->filter, SESSION_NEW, now))
            continue;
        if (!stays)
            *stickiness = (struct stickiness){stickiness->key, salt, SESSION_MOVED};
        return owner;
    }
    return NULL;
}

static struct candidate *stick(const struct pick *pick, nanos now)
{
    FOR_EACH_TIER (tier, pick->candidates) {
        struct candidate *owner = find_owner(tier, pick, now);
        if (owner) {
            const bool is_probe = !member_is_up(owner->entry.member);
            if (is_probe)
                member_begin_probe(owner->entry.member, now);
            return stick_to(owner, pick->stickiness, is_probe);
        }
        if (has_room_for_sessions(tier, pick->filter, now))
            break;
    }
    return NULL;
}

/* Picking */

struct candidate *balancer_pick_if_calm(struct pick *pick)
{
    const struct tier tier = tier_at(pick->candidates, pick->candidates->items);
    if (pick->filter || tier.count == 0)
        return NULL;
    return pick->stickiness ? stick_if_calm(tier, pick->stickiness)
                            : take_turns_if_calm(tier, pick);
}

struct candidate *balancer_pick(struct pick *pick, nanos now)
{
    struct candidate *chosen = pick->stickiness ? stick(pick, now) : NULL;
    if (!chosen)
        chosen = pick_by_turns(pick, RANK_CAPPED, now);
    return chosen ? chosen : pick_by_turns(pick, RANK_DOWN, now);
}
