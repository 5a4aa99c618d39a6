#include "../../src/upstream/balancer.h"
#include "../../src/upstream/retry_budget.h"
#include "unit.h"

#include "linkd/base/random.h"

#include <stdlib.h>
#include <string.h>

#define FEW 4
#define MOST 5000

static struct member members[MOST];
static struct candidate entries[MOST], *entry_pointers[MOST];
static struct roster_entry sorted[MOST];
static struct candidates candidates;
static struct roster roster;
static nanos now;
static unsigned picks[MOST];

/* Makes a roster of the first `count` entries, as they now are. */
static void entry(size_t count)
{
    for (size_t i = 0; i < count; i++)
        sorted[i] = entries[i].entry;
    qsort(sorted, count, sizeof *sorted, roster_entry_compare);
    for (size_t i = 0; i < count; i++) {
        sorted[i].member->index = i;
        entry_pointers[i] = &entries[sorted[i].place];
    }
    roster = (struct roster){sorted, count};
    candidates = (struct candidates){entry_pointers, count, 1};
    candidates_arrange(&candidates);
}

static void set_up(size_t count)
{
    memset(members, 0, sizeof members);
    for (unsigned i = 0; i < count; i++)
        entries[i] = (struct candidate){
            .entry = {.member = &members[i], .hash = random_mix(i + 1), .weight = 1, .place = i}};
    entry(count);
    now = HOUR;
}

static struct candidate *pick_with(const struct member_filter *filter, struct stickiness *session)
{
    struct pick pick = {.candidates = &candidates, .filter = filter, .stickiness = session};
    struct candidate *chosen = balancer_pick_if_calm(&pick);
    return chosen ? chosen : balancer_pick(&pick, now);
}

static size_t pick(void)
{
    return (size_t)(pick_with(NULL, NULL) - entries);
}

static bool needs_no_lock(void)
{
    return balancer_pick_if_calm(&(struct pick){.candidates = &candidates}) != NULL;
}

static enum health_change judge(size_t index, enum verdict verdict)
{
    return member_judge(&members[index], &roster, members[index].ejections, verdict, now);
}

/* Requests that end at once, a millisecond apart. The first member fails one in `fail_every`. */
static void run(unsigned count, unsigned fail_every)
{
    memset(picks, 0, sizeof picks);
    for (; count > 0; count--, now += MILLISECOND) {
        const size_t index = pick();
        picks[index]++;
        const bool fails = index == 0 && fail_every && picks[0] % fail_every == 0;
        judge(index, fails ? VERDICT_FAILED : VERDICT_SERVED);
        members[index].in_flight--;
    }
}

START_TEST(idle_members_take_turns_by_weight)
{
    set_up(3);
    entries[0].entry.weight = 5;
    entries[1].entry.weight = 2;
    run(800, 0);
    ck_assert(picks[0] == 500 && picks[1] == 200 && picks[2] == 100);
}
END_TEST

START_TEST(requests_in_flight_follow_the_weights)
{
    set_up(3);
    entries[0].entry.weight = 3;
    members[2].in_flight = 5000;
    for (int i = 0; i < 4000; i++)
        pick();
    ck_assert_double_eq_tol(members[0].in_flight / 40.0, 75, 1);
    ck_assert_uint_eq(members[2].requests, 0);
}
END_TEST

/* Keeps `at_once` in flight. Each ends with the same chance, but the first member's `slowness`
 * times less often. */
static void overlap(unsigned count, unsigned at_once, unsigned slowness)
{
    uint64_t seed = at_once;
    static size_t held[4 * MOST];
    memset(picks, 0, sizeof picks);
    for (unsigned i = 0; i < at_once; i++)
        held[i] = pick();
    while (count > 0) {
        size_t *ending = &held[random_next(&seed) % at_once];
        if (*ending == 0 && random_next(&seed) % slowness != 0)
            continue;
        members[*ending].in_flight--;
        picks[ *ending = pick()]++;
        count--;
    }
}

START_TEST(a_weight_is_a_share_however_many_overlap)
{
    static const unsigned lights[] = {1, 5, 30};
    for (size_t i = 0; i < COUNT_OF(lights); i++) {
        for (unsigned at_once = 1; at_once <= 64; at_once *= 2) {
            set_up(2);
            entries[0].entry.weight = 100 - lights[i];
            entries[1].entry.weight = lights[i];
            overlap(20000, at_once, 1);
            ck_assert_double_eq_tol(picks[1] / 200.0, lights[i], 1);
        }
    }
}
END_TEST

START_TEST(a_slow_member_holds_no_more_than_its_share)
{
    set_up(3);
    overlap(20000, 30, 10);
    ck_assert_uint_le(members[0].in_flight, 10);
    ck_assert_uint_lt(picks[0], picks[1] / 5);
}
END_TEST

START_TEST(a_member_is_calm_only_while_it_does_not_fail)
{
    set_up(2);
    run(2, 0);
    ck_assert(needs_no_lock());
    judge(1, VERDICT_FAILED);
    ck_assert(!needs_no_lock());
    members[0].in_flight = members[1].in_flight = 0;
    run(1000, 0);
    ck_assert(needs_no_lock());
}
END_TEST

START_TEST(failing_fast_attracts_nothing)
{
    set_up(3);
    members[1].in_flight = members[2].in_flight = 20;
    run(3000, 2);
    ck_assert(member_is_up(&members[0]));
    ck_assert_uint_lt(picks[0], 500);

    members[1].in_flight = members[2].in_flight = 0;
    run(1000, 0);
    run(3000, 0);
    ck_assert_uint_ge(picks[0], 999);
}
END_TEST

START_TEST(trials_back_off_up_to_a_limit)
{
    set_up(2);
    ck_assert_int_eq(judge(0, VERDICT_UNREACHABLE), HEALTH_WENT_DOWN);
    const unsigned waits[] = {1, 2, 4, 8, 16, 30, 30};
    for (size_t i = 0; i < COUNT_OF(waits); i++) {
        run(waits[i] * 1000, 1);
        ck_assert_uint_eq(picks[0], 0);
        ck_assert_uint_eq(pick(), 0);
        ck_assert_int_eq(judge(0, VERDICT_UNREACHABLE), HEALTH_SAME);
    }
    ck_assert_uint_eq(members[0].ejections, 1);
}
END_TEST

START_TEST(a_member_comes_back_gently)
{
    set_up(2);
    members[1].in_flight = 100;
    judge(0, VERDICT_UNREACHABLE);
    ck_assert_int_eq(judge(0, VERDICT_SERVED), HEALTH_CAME_BACK);
    ck_assert_str_eq(member_state(&members[0], now), "returning");
    run(1000, 0);
    ck_assert(picks[0] > 20 && picks[0] < 100);
    run(8000, 0);
    run(1000, 0);
    ck_assert(picks[0] > 400 && picks[0] <= 500);
    ck_assert_str_eq(member_state(&members[0], now), "healthy");
}
END_TEST

START_TEST(only_a_relapse_lengthens_the_backoff)
{
    set_up(2);
    judge(0, VERDICT_UNREACHABLE);
    judge(0, VERDICT_SERVED);
    judge(0, VERDICT_UNREACHABLE);
    ck_assert_int_eq(members[0].probe_at, now + 2 * SECOND);
    judge(0, VERDICT_SERVED);
    now += MINUTE;
    judge(0, VERDICT_UNREACHABLE);
    ck_assert_int_eq(members[0].probe_at, now + SECOND);
}
END_TEST

START_TEST(a_request_from_before_an_ejection_changes_nothing)
{
    set_up(2);
    judge(0, VERDICT_UNREACHABLE);
    ck_assert_int_eq(member_judge(&members[0], &roster, 0, VERDICT_SERVED, now), HEALTH_SAME);
    judge(0, VERDICT_SERVED);
    member_judge(&members[0], &roster, 0, VERDICT_UNREACHABLE, now);
    ck_assert(member_is_up(&members[0]));
}
END_TEST

START_TEST(bad_answers_eject_only_an_outlier_and_at_most_half)
{
    set_up(3);
    for (int i = 0; i < 300; i++)
        ck_assert_int_eq(judge((size_t)i % 3, VERDICT_FAILED), HEALTH_SAME);

    for (size_t count = 1; count <= FEW; count++) {
        set_up(count);
        size_t ejected = 0;
        for (size_t i = 0; i < 5 * count; i++)
            ejected += judge(i / 5, VERDICT_FAILED) == HEALTH_WENT_DOWN;
        ck_assert_uint_eq(ejected, count / 2);
    }
}
END_TEST

/* Returns how many times a member was ejected. One in `bad_every` requests fails anywhere. */
static unsigned run_with_bad_requests(unsigned count, unsigned bad_every, bool first_is_broken)
{
    unsigned ejections = 0;
    for (; count > 0; count--, now += MILLISECOND) {
        const size_t index = pick();
        const bool fails = random_mix(count) % bad_every == 0 || (index == 0 && first_is_broken);
        ejections += judge(index, fails ? VERDICT_FAILED : VERDICT_SERVED) == HEALTH_WENT_DOWN;
        members[index].in_flight--;
    }
    return ejections;
}

START_TEST(requests_that_fail_anywhere_eject_nobody_and_hide_nobody)
{
    for (size_t count = 2; count <= FEW; count++) {
        for (unsigned bad_every = 2; bad_every <= 8; bad_every *= 2) {
            set_up(count);
            ck_assert_uint_eq(run_with_bad_requests(50000, bad_every, false), 0);
            ck_assert_uint_eq(run_with_bad_requests(2000, bad_every, true), 1);
            ck_assert(!member_is_up(&members[0]));
        }
    }
}
END_TEST

START_TEST(overload_of_the_rest_recalls_an_ejected_member)
{
    set_up(2);
    run(MINUTE / MILLISECOND + 2000, 1);
    ck_assert_int_gt(members[0].probe_at, now + 10 * SECOND);
    for (int i = 0; i < 5; i++)
        judge(1, VERDICT_FAILED);
    run(200, 0);
    ck_assert(member_is_up(&members[0]));
}
END_TEST

static bool is_not(const struct member *member, const void *other)
{
    return member != other;
}

START_TEST(ejected_members_are_the_last_resort)
{
    set_up(3);
    judge(1, VERDICT_UNREACHABLE);
    now += MINUTE;
    const struct member_filter not_first = {is_not, &members[0]};
    ck_assert_ptr_eq(pick_with(&not_first, NULL), &entries[2]);
    judge(2, VERDICT_UNREACHABLE);
    ck_assert_ptr_eq(pick_with(&not_first, NULL), &entries[1]);

    set_up(1);
    judge(0, VERDICT_UNREACHABLE);
    ck_assert_uint_eq(pick(), 0);
    ck_assert_ptr_null(pick_with(&not_first, NULL));
}
END_TEST

START_TEST(only_a_check_ends_what_checks_began)
{
    set_up(2);
    ck_assert_int_eq(member_judge_check(&members[0], false, now), HEALTH_SAME);
    ck_assert_int_eq(member_judge_check(&members[0], false, now), HEALTH_WENT_DOWN);
    ck_assert_int_eq(member_judge_check(&members[0], false, now), HEALTH_SAME);
    ck_assert_int_eq(judge(0, VERDICT_SERVED), HEALTH_SAME);
    run(60000, 0);
    ck_assert_uint_eq(picks[0], 0);
    ck_assert_int_eq(member_judge_check(&members[0], true, now), HEALTH_CAME_BACK);

    run(100, 0);
    judge(0, VERDICT_UNREACHABLE);
    ck_assert_int_eq(member_judge_check(&members[0], true, now), HEALTH_SAME);
}
END_TEST

static unsigned retries_granted(unsigned requests, nanos gap)
{
    static struct retry_budget budget;
    static uint64_t total;
    unsigned granted = 0;
    for (; requests > 0; requests--, now += gap)
        granted += retry_budget_take(&budget, ++total, now);
    return granted;
}

START_TEST(retries_get_a_fifth_of_recent_requests_and_a_floor)
{
    set_up(2);
    const unsigned granted = retries_granted(60000, MILLISECOND);
    ck_assert(granted >= 12000 && granted < 12200);
    now += MINUTE;
    ck_assert_uint_eq(retries_granted(100, SECOND), 100);

    retries_granted(100000, 0);
    now += 5 * MINUTE;
    ck_assert_uint_le(retries_granted(1000, 0), 221);
}
END_TEST

START_TEST(among_thousands_a_weight_is_still_a_share)
{
    set_up(MOST);
    for (size_t i = 0; i < MOST; i++)
        entries[i].entry.weight = i == 0 ? 1000 : i % 2 ? 1 : 3;
    entry(MOST);
    const double total = 1000 + 2500 + 2499 * 3;
    run(200000, 0);
    double light = 0;
    for (size_t i = 1; i < MOST; i += 2) {
        ck_assert_uint_gt(picks[i], 0);
        light += picks[i];
    }
    ck_assert_double_eq_tol(picks[0] / 2000.0, 100 * 1000 / total, 1);
    ck_assert_double_eq_tol(light / 2000, 100 * 2500 / total, 1);
}
END_TEST

START_TEST(among_hundreds_a_slow_member_still_gets_less)
{
    set_up(200);
    overlap(200000, 400, 20);
    ck_assert_uint_lt(picks[0], 1000 / 4);
}
END_TEST

static bool count_looks(const struct member *member, const void *looks)
{
    (void)member;
    return ++*(unsigned *)looks;
}

START_TEST(a_pick_looks_at_few_but_finds_the_last_that_is_up)
{
    set_up(MOST);
    unsigned looks = 0;
    pick_with(&(struct member_filter){count_looks, &looks}, NULL);
    ck_assert_uint_le(looks, MOST / 100);
    for (size_t i = 1; i < MOST; i++)
        judge(i, VERDICT_UNREACHABLE);
    run(20, 0);
    ck_assert_uint_eq(picks[0], 20);
}
END_TEST

START_TEST(turns_stay_fair_when_the_only_quick_member_leaves)
{
    set_up(3);
    members[0].in_flight = members[1].in_flight = 50;
    run(1000, 0);
    members[0].in_flight = members[1].in_flight = 0;
    entry(2);
    run(100, 0);
    ck_assert_uint_eq(picks[0], 50);
}
END_TEST

START_TEST(a_backup_serves_only_while_the_others_are_down_or_draining)
{
    set_up(3);
    entries[1].entry.is_draining = true;
    entries[2].entry.priority = 1;
    entry(3);
    run(100, 0);
    ck_assert_uint_eq(picks[0], 100);
    judge(0, VERDICT_UNREACHABLE);
    run(100, 0);
    ck_assert_uint_eq(picks[2], 100);
    now += SECOND;
    run(100, 0);
    ck_assert_uint_eq(picks[0], 100);

    entries[0].entry.is_draining = entries[2].entry.is_draining = true;
    entry(3);
    ck_assert_ptr_null(pick_with(NULL, NULL));
}
END_TEST

enum { SESSIONS = 10000 };
static struct stickiness sessions[SESSIONS];
static size_t homes[SESSIONS];

/* Each makes a request, and keeps the cookie that it is given. Returns how many changed server. */
static unsigned visit(enum session session)
{
    unsigned moved = 0;
    memset(picks, 0, sizeof picks);
    for (size_t i = 0; i < SESSIONS; i++) {
        sessions[i].key = random_mix(i);
        sessions[i].session = session;
        const size_t owner = (size_t)(pick_with(NULL, &sessions[i]) - entries);
        moved += owner != homes[i];
        picks[homes[i] = owner]++;
    }
    return moved;
}

START_TEST(sessions_follow_the_weights_and_few_move_when_a_member_comes_or_goes)
{
    set_up(5);
    entries[0].entry.weight = 2;
    entry(4);
    visit(SESSION_NEW);
    ck_assert_double_eq_tol(picks[0] / 100.0, 40, 2);
    ck_assert_uint_eq(visit(SESSION_OLD), 0);
    entry(5);
    const unsigned moved = visit(SESSION_OLD);
    ck_assert(moved > 0 && moved == picks[4]);

    set_up(200);
    visit(SESSION_NEW);
    entry(199);
    ck_assert_uint_lt(visit(SESSION_OLD), 3 * SESSIONS / 200);
}
END_TEST

START_TEST(a_draining_member_keeps_its_sessions_and_gets_no_new_ones)
{
    set_up(3);
    visit(SESSION_NEW);
    entries[0].entry.is_draining = true;
    entry(3);
    ck_assert_uint_eq(visit(SESSION_OLD), 0);
    visit(SESSION_NEW);
    ck_assert_uint_eq(picks[0], 0);
    ck_assert_uint_eq(visit(SESSION_OLD), 0);
}
END_TEST

START_TEST(a_session_leaves_a_member_that_is_down_for_good_but_not_one_that_failed_once)
{
    set_up(3);
    visit(SESSION_NEW);
    struct stickiness retried = {sessions[0].key, 0, SESSION_OLD};
    const struct member_filter elsewhere = {is_not, &members[homes[0]]};
    ck_assert_ptr_ne(pick_with(&elsewhere, &retried), &entries[homes[0]]);
    ck_assert(retried.session == SESSION_OLD && retried.salt == 0);

    const unsigned had = picks[0];
    judge(0, VERDICT_UNREACHABLE);
    ck_assert_uint_eq(visit(SESSION_OLD), had);
    judge(0, VERDICT_SERVED);
    ck_assert_uint_eq(visit(SESSION_OLD), 0);
}
END_TEST

UNIT_MAIN(among_thousands_a_weight_is_still_a_share, among_hundreds_a_slow_member_still_gets_less,
          a_pick_looks_at_few_but_finds_the_last_that_is_up,
          turns_stay_fair_when_the_only_quick_member_leaves,
          a_backup_serves_only_while_the_others_are_down_or_draining,
          sessions_follow_the_weights_and_few_move_when_a_member_comes_or_goes,
          a_draining_member_keeps_its_sessions_and_gets_no_new_ones,
          a_session_leaves_a_member_that_is_down_for_good_but_not_one_that_failed_once,
          a_weight_is_a_share_however_many_overlap, a_slow_member_holds_no_more_than_its_share,
          a_member_is_calm_only_while_it_does_not_fail, idle_members_take_turns_by_weight,
          requests_in_flight_follow_the_weights, failing_fast_attracts_nothing,
          trials_back_off_up_to_a_limit, a_member_comes_back_gently,
          only_a_relapse_lengthens_the_backoff, a_request_from_before_an_ejection_changes_nothing,
          bad_answers_eject_only_an_outlier_and_at_most_half,
          requests_that_fail_anywhere_eject_nobody_and_hide_nobody,
          overload_of_the_rest_recalls_an_ejected_member, ejected_members_are_the_last_resort,
          only_a_check_ends_what_checks_began, retries_get_a_fifth_of_recent_requests_and_a_floor)
