#include "forecast.h"

#define BLOCK 16 /* outcomes; the fastest of 16 to 32 is about their 4th percentile */
#define PROBES_PER_NEED 4
#define URL_MEMORY (2 * MINUTE)
#define SHORTEST_HANG (500 * MILLISECOND)
#define FEWEST_HUNG 4

static struct record *find(struct record sets[][RECORD_WAYS], uint64_t key)
{
    struct record *set = sets[key % RECORD_SETS];
    for (size_t way = 0; way < RECORD_WAYS; way++)
        if (set[way].key == key && set[way].used_at)
            return &set[way];
    return NULL;
}

static struct record *find_or_add(struct record sets[][RECORD_WAYS], uint64_t key, nanos now)
{
    struct record *record = find(sets, key);
    if (!record) {
        struct record *set = record = sets[key % RECORD_SETS];
        for (size_t way = 1; way < RECORD_WAYS; way++)
            if (set[way].used_at < record->used_at)
                record = &set[way];
        *record = (struct record){.key = key, .fastest = NEVER};
    }
    record->used_at = now;
    return record;
}

static struct record *find_url(struct forecast *forecast, const struct job *job, nanos now)
{
    return now < forecast->urls_matter_until ? find(forecast->urls, job->resource) : NULL;
}

static struct record *add_url(struct forecast *forecast, const struct job *job, nanos now)
{
    struct record *url = find_or_add(forecast->urls, job->resource, now);
    if (job->resource == forecast->last_url_answered && !url->latest_answered)
        url->latest_answered = job->started_at;
    forecast->urls_matter_until = now + URL_MEMORY;
    return url;
}

static void note_duration(struct record *record, nanos duration)
{
    record->fastest = MIN(record->fastest, duration);
    record->need = MIN(record->need, duration);
    if (++record->outcomes < BLOCK)
        return;
    record->need = MIN(record->fastest, record->fastest_before ? record->fastest_before : NEVER);
    record->fastest_before = record->fastest;
    record->fastest = NEVER;
    record->outcomes = 0;
}

static void note_answer(struct record *record, const struct job *job, nanos latency)
{
    note_duration(record, latency);
    record->slowest = MAX(latency, record->slowest - record->slowest / 1024);
    record->latest_answered = MAX(record->latest_answered, job->started_at);
    record->stragglers = record->failures = 0;
}

void forecast_answered(struct forecast *forecast, const struct job *job, nanos latency, nanos now)
{
    note_answer(find_or_add(forecast->routes, job->route, now), job, latency);
    struct record *url = find_url(forecast, job, now);
    if (url)
        note_answer(url, job, latency);
    forecast->last_url_answered = job->resource;
    forecast->latest_answered = MAX(forecast->latest_answered, job->started_at);
}

/* It needed more than it had. That is no news if it had less than is known to be needed, and no
 * guide if a later job has been answered. */
static void note_timeout(struct record *record, const struct job *job, nanos now)
{
    const nanos had = now - job->started_at;
    if (had >= record->need && job->started_at > record->latest_answered)
        note_duration(record, had + had / 4);
}

/* It goes on failing, and either never did otherwise or is alone in that. */
static bool note_failure(struct forecast *forecast, struct record *record, nanos now)
{
    if (record->failures++ == 0)
        record->failing_since = now;
    return record->failures > 1 &&
           (!record->latest_answered || forecast->latest_answered > record->failing_since);
}

bool forecast_blame(struct forecast *forecast, const struct job *job, nanos now)
{
    return note_failure(forecast, add_url(forecast, job, now), now) ||
           note_failure(forecast, find_or_add(forecast->routes, job->route, now), now);
}

bool forecast_url_keeps_failing(struct forecast *forecast, const struct job *job, nanos now)
{
    const struct record *url = find_url(forecast, job, now);
    return url && url->failures > 1;
}

void forecast_timed_out(struct forecast *forecast, const struct job *job, nanos now)
{
    struct record *url = add_url(forecast, job, now);
    note_timeout(url, job, now);
    if (url->failures <= 1)
        note_timeout(find_or_add(forecast->routes, job->route, now), job, now);
}

static void note_straggler(struct record *record, const struct job *job)
{
    if (job->started_at > record->latest_answered && record->stragglers++ == 0)
        record->unanswered_since = job->started_at;
}

void forecast_straggled(struct forecast *forecast, const struct job *job, nanos now)
{
    struct record *url = add_url(forecast, job, now);
    note_straggler(url, job);
    if (url->stragglers <= 1) /* one URL does not speak for its route */
        note_straggler(find_or_add(forecast->routes, job->route, now), job);
}

/* The record that says its time is too short, if one does. While requests come, probes keep a
 * record fresh; after a silence, it may tell of trouble that is long over. */
static struct record *doomed_by(struct forecast *forecast, const struct job *job, nanos now)
{
    struct record *record = find_url(forecast, job, now);
    if (!record || !record->need)
        record = find(forecast->routes, job->route);
    if (!record || now - record->used_at > MAX(record->need + record->need / 2, SECOND))
        return NULL;
    return job->deadline - now < record->need ? record : NULL;
}

bool forecast_is_doomed(struct forecast *forecast, const struct job *job, nanos now)
{
    return doomed_by(forecast, job, now) != NULL;
}

/* A job with much more time than the last probe goes out of turn, so that a client whose
 * deadlines are tiny cannot use up the probes. */
bool forecast_take_probe(struct forecast *forecast, const struct job *job, nanos now)
{
    struct record *record = doomed_by(forecast, job, now);
    const nanos left = job->deadline - now;
    const bool is_due = now - record->probed_at >= MIN(record->need / PROBES_PER_NEED, SECOND);
    if (!is_due && left < 2 * record->probe_had)
        return false;
    record->probed_at = now;
    record->probe_had = left;
    return true;
}

static unsigned hung_jobs(const struct record *record, nanos too_long, nanos now)
{
    const bool hangs =
        record && record->stragglers >= FEWEST_HUNG && now - record->unanswered_since > too_long;
    return hangs ? record->stragglers : 0;
}

unsigned forecast_hung_jobs(struct forecast *forecast, const struct job *job, nanos now)
{
    const struct record *route = find(forecast->routes, job->route);
    const nanos too_long = MAX(SHORTEST_HANG, route ? 2 * route->slowest : 0);
    const unsigned of_url = hung_jobs(find_url(forecast, job, now), too_long, now);
    return of_url ? of_url : hung_jobs(route, too_long, now);
}
