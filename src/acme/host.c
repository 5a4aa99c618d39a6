/* When one host's certificate is ordered.
 *
 * Whoever holds the host's lock may order. It first writes the record as if the attempt had failed,
 * so that a crash backs off as a failure does. The other replicas watch the folder meanwhile. */
#include "internal.h"
#include "x509.h"

#include "linkd/base/draft.h"
#include "linkd/base/random.h"

#include <stdlib.h>

#define CERTIFICATE_FILE "certificate.pem"
#define RECORD_FILE "state.json"

/* All in seconds. */
#define WATCH_INTERVAL 1.0  /* of the folder, while a certificate is due */
#define LONGEST_SLEEP 600.0 /* as the wall clock may be set meanwhile */
#define PAUSE_FOR_STORAGE 30.0
#define LONGEST_OUTAGE_BACKOFF 300.0
#define LONGEST_REST (6 * 3600.0)

/* The part of its lifetime with which a certificate is renewed: this, and up to the jitter more. */
#define LIFE_LEFT (1.0 / 3)
#define LIFE_JITTER 0.03

enum { MOST_BUSY_HOSTS = 16, MOST_INTERRUPTIONS = 3 };

/* Let's Encrypt allows a host five failed validations an hour. The second attempt comes quickly, as
 * it is with the other challenge. */
static double backoff_after(unsigned attempts)
{
    static const double waits[] = {5, 60, 300, 1200, 3600, 2 * 3600, 4 * 3600, 6 * 3600};
    return waits[MIN(attempts - 1, COUNT_OF(waits) - 1)];
}

/* From 0 to 1. */
static double fraction_of(uint64_t bits)
{
    return (double)(bits >> 32) / 0x1p32;
}

/* So that an authority that comes back is not met by everybody at once. */
static double backoff_after_outage(unsigned outages)
{
    const double wait = MIN((double)(1U << MIN(outages, 16)), LONGEST_OUTAGE_BACKOFF);
    return wait * (0.75 + fraction_of(random_u64()) / 4);
}

/* The same on every replica. */
static double jitter_of(const struct host *host)
{
    return fraction_of(random_mix(slice_hash_stable(slice_of(host->id))));
}

static double lifetime_of(const struct certificate *certificate)
{
    return MAX((double)certificate->expiry - x509_start(certificate), 0);
}

static struct timestamp spell_time(double seconds)
{
    return clock_format((nanos)(MIN(MAX(seconds, 0), in_seconds(INT64_MAX) - 1) * SECOND));
}

/* The folder */

const char *host_path(const struct host *host, const char *file, struct arena *arena)
{
    return arena_printf(arena, "%s/hosts/%s/%s", host->acme->account->folder, host->name, file).at;
}

static void serve(struct host *host, const struct certificate *certificate)
{
    struct managed_host next = host->served;
    const struct certificate *old = next.certificate;
    next.certificate = certificate;
    managed_update(&host->served, next);
    x509_destroy(old);
}

static void load_certificate(struct host *host, const char *path, struct arena *arena)
{
    struct error error;
    const struct certificate *certificate = x509_load(path, host->name, &error);
    if (!certificate) {
        log_limited(LEVEL_WARNING, "acme: %s", error.text);
        host->stamp =
            (struct file_stamp){0}; /* the cause may pass, as a lack of descriptors does */
        return;
    }
    serve(host, certificate);
    text_replace(&host->id, x509_id(certificate, arena).at);
    host->renews_at = (double)certificate->expiry -
                      lifetime_of(certificate) * (LIFE_LEFT + LIFE_JITTER * jitter_of(host));
}

static void read_folder(struct host *host)
{
    struct arena arena = {0};
    const char *path = host_path(host, CERTIFICATE_FILE, &arena);
    const struct file_stamp stamp = file_stamp_of(path);
    if (!file_stamp_equal(stamp, host->stamp)) {
        host->stamp = stamp;
        host->renews_at = host->suggested_at = host->renewal_info_expires = 0;
        text_replace(&host->id, NULL);
        if (stamp.inode)
            load_certificate(host, path, &arena);
    }
    record_read(&host->record, host_path(host, RECORD_FILE, &arena), host->id);
    arena_free(&arena);
}

bool host_save_record(struct host *host, struct error *error)
{
    struct arena arena = {0};
    const bool is_saved =
        record_write(&host->record, host_path(host, RECORD_FILE, &arena), host->id, error);
    arena_free(&arena);
    return is_saved;
}

static bool check_draft(const struct host *host, const char *draft, struct error *error)
{
    const struct certificate *certificate = x509_load(draft, host->name, error);
    const bool is_good =
        certificate && ((double)certificate->expiry > wall_seconds() ||
                        error_set(error, "it has already expired, by this machine's clock"));
    x509_destroy(certificate);
    return is_good;
}

bool host_store(struct host *host, struct slice pem, struct error *error)
{
    struct arena arena = {0};
    const char *path = host_path(host, CERTIFICATE_FILE, &arena);
    const bool is_stored =
        draft_write(path, pem, 0600, error) &&
        check_draft(host, host_path(host, CERTIFICATE_FILE ".new", &arena), error) &&
        draft_commit(path, error);
    draft_discard(path);
    arena_free(&arena);
    return is_stored;
}

/* The schedule */

static double renewal_time(const struct host *host)
{
    return host->suggested_at > 0 ? MIN(host->suggested_at, host->renews_at) : host->renews_at;
}

static double next_attempt(const struct host *host)
{
    return MAX(renewal_time(host), host->record.retry_at);
}

static void sleep_for(struct host *host, double seconds)
{
    timer_set(&host->timer, clock_now() + (nanos)(MIN(seconds, LONGEST_SLEEP) * SECOND));
}

static void note_storage_failure(struct host *host, const struct error *error)
{
    log_limited(LEVEL_ERROR, "acme: no certificate can be ordered for %s: %s", host->name,
                error->text);
    text_replace(&host->storage_error, error->text);
    host->failures++;
    sleep_for(host, PAUSE_FOR_STORAGE);
}

/* Only while it holds the lock can it be sure of what the folder says. */
static bool begin_attempt(struct host *host, struct error *error)
{
    read_folder(host);
    if (next_attempt(host) > wall_seconds())
        return true;
    if (!account_prepare_storage(host->acme->account, error))
        return false;
    host->record.retry_at = wall_seconds() + backoff_after(++host->record.attempts);
    if (!host_save_record(host, error))
        return false;
    log_info("acme: ordering a certificate for %s", host->name);
    host->order = order_start(host);
    host->acme->busy_hosts++;
    return true;
}

static void try_to_order(struct host *host)
{
    struct arena arena = {0};
    struct error error;
    if (storage_make_folder(host_path(host, "", &arena), &error))
        host->lock = storage_lock(host_path(host, "lock", &arena), false, &error);
    arena_free(&arena);

    if (host->lock == LOCK_FAILED || (host->lock >= 0 && !begin_attempt(host, &error)))
        note_storage_failure(host, &error);
    else if (!host->order)
        sleep_for(host, WATCH_INTERVAL);
    if (!host->order)
        storage_unlock(&host->lock);
}

static void on_wake(struct timer *timer)
{
    struct host *host = CONTAINER_OF(timer, struct host, timer);
    read_folder(host);
    text_replace(&host->storage_error, NULL);
    const double now = wall_seconds();
    const bool has_room = host->acme->busy_hosts < MOST_BUSY_HOSTS;
    const double next_event = MIN(renewal_time(host), host->renewal_info_expires);

    if (next_event > now) {
        sleep_for(host, next_event - now);
    } else if (has_room && next_attempt(host) <= now) {
        try_to_order(host);
    } else if (has_room && renewal_time(host) > now) {
        host->renewal_info = renewal_info_start(host);
        host->acme->busy_hosts++;
    } else {
        sleep_for(host, WATCH_INTERVAL);
    }
}

static void stop_work(struct host *host)
{
    host->acme->busy_hosts -= host->order || host->renewal_info;
    if (host->order)
        order_free(host->order);
    if (host->renewal_info)
        renewal_info_free(host->renewal_info);
    host->order = NULL;
    host->renewal_info = NULL;
    storage_unlock(&host->lock);
    timer_cancel(&host->timer);
}

void host_set_renewal_window(struct host *host, double start, double end, double valid_for)
{
    stop_work(host);
    if (start > 0)
        host->suggested_at = start + (end - start) * jitter_of(host);
    host->renewal_info_expires = wall_seconds() + valid_for;
    sleep_for(host, 0);
}

/* It rests even if the new one is due at once, as it is when a clock or the renewal info is wrong.
 */
static void note_success(struct host *host)
{
    read_folder(host);
    if (!host->id) /* it was fine a moment ago, so the backoff stands */
        return;
    const struct certificate *certificate = host->served.certificate;
    record_clear(&host->record);
    host->record.retry_at = wall_seconds() + MIN(lifetime_of(certificate) / 10, LONGEST_REST);
    host->issued++;
    log_info("acme: got a certificate for %s, valid until %s", host->name,
             spell_time((double)certificate->expiry).text);
}

static void note_failure(struct host *host, const struct order_failure *failure)
{
    struct record *record = &host->record;
    record->attempts -= !failure->counts;
    record->outages = failure->counts ? 0 : record->outages + 1;
    const double backoff =
        failure->counts ? backoff_after(record->attempts) : backoff_after_outage(record->outages);
    record->retry_at = wall_seconds() + MAX(backoff, failure->retry_after);

    /* It is another's text, and may have been cut within a character. */
    text_replace(&record->error, failure->error.text);
    for (char *at = record->error; *at; at++)
        *at = (char)(*at & 0x80 ? '?' : *at);
    host->failures++;
    log_error("acme: %s for %s: %s; the next try is at %s",
              host->served.certificate ? "keeping the old certificate" : "no certificate",
              host->name, record->error, spell_time(record->retry_at).text);
}

static void save_outcome(struct host *host)
{
    struct error error;
    if (!host_save_record(host, &error))
        log_error("acme: %s", error.text);
}

void host_order_ended(struct host *host, const struct order_failure *failure)
{
    if (failure) {
        note_failure(host, failure);
    } else {
        const enum challenge worked = host->record.challenge;
        note_success(host);
        host->record.challenge = worked;
    }
    save_outcome(host);
    challenge_withdraw(host);
    stop_work(host);
    sleep_for(host, 0);
}

/* Its life */

struct host *host_create(struct acme *acme, const char *name)
{
    struct host *host = xmalloc(sizeof *host);
    *host = (struct host){.acme = acme, .name = xstrdup(name), .lock = LOCK_FAILED};
    timer_init(&host->timer, acme->loop, "renewing a certificate", on_wake);
    list_append(&acme->hosts, &host->link);
    return host;
}

void host_start(struct host *host)
{
    if (host->order || host->renewal_info)
        return;
    read_folder(host);
    sleep_for(host, 0);
}

/* A stop, an upgrade or a reload is no failure, so whoever comes next may go on at once. Only if it
 * keeps happening do the waits apply, as each attempt may have failed unseen. */
static void suspend_order(struct host *host)
{
    struct record *record = &host->record;
    const bool counts = order_counts(host->order);
    record->attempts -= !counts;
    if (!counts || record->attempts <= MOST_INTERRUPTIONS)
        record->retry_at = 0;
    save_outcome(host);
}

/* The file of a challenge stays, so that a successor or a replica can still answer it. */
void host_stop(struct host *host)
{
    if (host->order)
        suspend_order(host);
    stop_work(host);
}

void host_destroy(struct host *host)
{
    host_stop(host);
    challenge_forget(host);
    serve(host, NULL);
    link_remove(&host->link);
    record_clear(&host->record);
    free(host->storage_error);
    free(host->id);
    free(host->name);
    free(host);
}

struct acme_figures host_describe(const struct host *host, struct arena *arena)
{
    const char *error = host->storage_error ? host->storage_error : host->record.error;
    const struct certificate *certificate = host->served.certificate;
    return (struct acme_figures){
        .host = arena_strdup(arena, host->name),
        .expires_at = certificate ? (uint64_t)MAX(certificate->expiry, 0) : 0,
        .next_order_at = (uint64_t)MIN(MAX(next_attempt(host), 0), (double)NEVER),
        .issued = host->issued,
        .failures = host->failures,
        .failing = error != NULL,
        .last_error = arena_strdup(arena, error),
    };
}
