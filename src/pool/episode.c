/* What a pool says to whoever is on call, in the log and in its statistics. An episode begins when
 * a request is first held back or refused, and the log has each kind of trouble once in each. */
#include "internal.h"

#include "linkd/base/log.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

/* So that a pool which hovers at a limit does not log every second. */
#define QUIET_TO_END (5 * SECOND)

struct words {
    char text[sizeof((struct pool_stats *)0)->explanation];
};

static void say(struct words *words, const char *format, ...) PRINTF_LIKE(2, 3);
static void say(struct words *words, const char *format, ...)
{
    const size_t len = strlen(words->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words->text + len, sizeof words->text - len, format, arguments);
    va_end(arguments);
}

static int decimals(double rate)
{
    return rate < 9.95;
}

static void say_rates(struct words *words, const char *how, const struct admission_stats *found)
{
    say(words, "The upstream %s %.*f requests a second, and %.*f are arriving.", how,
        decimals(found->answer_rate), found->answer_rate, decimals(found->arrival_rate),
        found->arrival_rate);
}

static void say_limit(struct words *words, const struct admission_stats *found)
{
    switch (found->cause) {
    case LIMIT_NONE:
        break;
    case LIMIT_TRIAL:
        say_rates(words, "seems full: it answers", found);
        say(words, " It is being sent %.0f at a time, to see whether that helps.", found->limit);
        break;
    case LIMIT_FULL:
        say_rates(words, "is full: it answers", found);
        say(words, " It is sent %.0f at a time, and needs %.0f ms for each.", found->limit,
            found->baseline * 1000);
        break;
    case LIMIT_SILENCE:
        say_rates(words, "is not answering in time: it answers", found);
        break;
    case LIMIT_PUSHBACK:
        say_rates(words, "answers", found);
        say(words, " It answers 503 when it has more than %.0f at a time.", found->limit);
        break;
    case LIMIT_CROWDING:
        say(words,
            "Slow requests were taking the workers that quick ones need, so the upstream is sent "
            "%.0f of them at a time; %.*f a second are arriving.",
            found->limit, decimals(found->arrival_rate), found->arrival_rate);
        break;
    }
}

static void say_causes(struct words *words, const char *lead, const struct cause *causes,
                       size_t count)
{
    for (size_t i = 0; i < count; i++)
        say(words, "%s%s (%.0f%%)%s", i ? ", " : lead, causes[i].name, causes[i].share * 100,
            i + 1 == count ? "." : "");
}

static void say_slots(struct words *words, const struct pool *pool)
{
    const struct pool_settings *settings = &pool->settings;
    if (pool_active(pool) >= settings->max_in_flight)
        say(words, "max_in_flight is reached, at %u.", settings->max_in_flight);
    else
        say(words, "Each of %u threads has its requests_per_thread, which is %u.",
            pool->workers.count, settings->requests_per_thread);
}

static struct words explain(const struct pool *pool, const struct admission_stats *found)
{
    struct words words = {""};
    if (found->cause != LIMIT_NONE) {
        say_limit(&words, found);
    } else if (pool->admission && admission_waiting(pool->admission) > 0) {
        say_slots(&words, pool);
    } else {
        say(&words, "Nothing is held back.");
        return words;
    }
    if (found->patience > 0)
        say(&words, " Clients leave after %.1f s, so those that can't go soon are refused.",
            found->patience);
    say_causes(&words, " The busiest paths: ", found->paths, found->path_count);
    say_causes(&words, " The busiest tenants: ", found->tenants, found->tenant_count);
    return words;
}

static struct admission_stats describe(const struct pool *pool)
{
    struct admission_stats found = {.limit = INFINITY};
    if (pool->admission)
        admission_describe(pool->admission, &found);
    return found;
}

void episode_explain(const struct pool *pool, struct pool_stats *stats)
{
    static const char *const reasons[] = {
        [LIMIT_NONE] = "configured",
        [LIMIT_TRIAL] = "the upstream seems full",
        [LIMIT_FULL] = "the upstream is full",
        [LIMIT_SILENCE] = "most requests time out",
        [LIMIT_PUSHBACK] = "the upstream answers 503",
        [LIMIT_CROWDING] = "slow requests crowd out quick ones",
    };
    const struct admission_stats found = describe(pool);
    stats->limit = (uint64_t)MIN(found.limit, (double)stats->max_limit);
    stats->limit_reason = reasons[found.cause];
    stats->shedding = pool->episode.shedding_since != 0;
    stats->arrival_rate = (uint64_t)llround(found.arrival_rate);
    stats->answer_rate = (uint64_t)llround(found.answer_rate);
    memcpy(stats->explanation, explain(pool, &found).text, sizeof stats->explanation);
}

static void log_trouble(const struct pool *pool, enum trouble trouble)
{
    struct words words = {""};
    if (trouble == TROUBLE_UPSTREAM) {
        const struct admission_stats found = describe(pool);
        say(&words, "holding requests back. %s", explain(pool, &found).text);
    } else if (trouble == TROUBLE_SLOTS) {
        say(&words, "requests wait for a slot. ");
        say_slots(&words, pool);
    } else if (trouble == TROUBLE_QUEUE) {
        say(&words, "refusing requests, because queue is reached, at %u", pool->settings.queue);
    } else if (trouble == TROUBLE_STREAMS) {
        say(&words, "streams keep their slots, because max_streams is reached, at %u",
            pool->settings.max_streams);
    } else {
        say(&words, "refusing requests that have waited too long to meet their deadline");
    }
    log_warning("pool %s: %s", pool->name, words.text);
}

void episode_note(struct pool *pool, enum trouble trouble)
{
    struct episode *episode = &pool->episode;
    if (pool->settings.is_internal)
        return;
    if (!episode->began)
        *episode = (struct episode){.began = pool->now, .rejected_before = pool->rejected};
    episode->troubled_at = pool->now;
    if (!(episode->told & 1U << trouble))
        log_trouble(pool, trouble);
    episode->told |= 1U << trouble;
}

static void follow_shedding(struct pool *pool)
{
    struct episode *episode = &pool->episode;
    const bool is_shedding = admission_is_shedding(pool->admission);
    if (is_shedding && !episode->shedding_since) {
        const struct admission_stats found = describe(pool);
        log_warning("pool %s: shedding started. %s", pool->name, explain(pool, &found).text);
        episode->shedding_since = pool->now;
        episode->rejected_before_shedding = episode->rejected;
    } else if (!is_shedding && episode->shedding_since) {
        log_info("pool %s: shedding ended after %.1f s, in which %" PRIu64 " requests were refused",
                 pool->name, in_seconds(pool->now - episode->shedding_since),
                 pool->rejected - episode->rejected_before_shedding);
        episode->shedding_since = 0;
    }
    episode->rejected = pool->rejected;
}

void episode_follow(struct pool *pool)
{
    struct episode *episode = &pool->episode;
    if (!pool->admission)
        return;
    if (admission_is_holding(pool->admission))
        episode_note(pool, TROUBLE_UPSTREAM);
    if (!episode->began)
        return;
    follow_shedding(pool);
    if (episode->shedding_since || pool->now - episode->troubled_at < QUIET_TO_END)
        return;
    log_info("pool %s: nothing is held back any more, after %.1f s in which %" PRIu64
             " requests were refused",
             pool->name, in_seconds(episode->troubled_at - episode->began),
             pool->rejected - episode->rejected_before);
    *episode = (struct episode){0};
}
