#include "report.h"

#include "daemon.h"
#include "service.h"

#include "linkd/exchange/spool.h"

#include <inttypes.h>
#include <stdlib.h>

static void copy_outcomes(struct snapshot *snapshot, const struct reload_figures *reload,
                          const struct pools_from_figures *pools_from)
{
    snapshot->reload = *reload;
    snapshot->reload.last_error = arena_strdup(&snapshot->arena, reload->last_error);
    if (!pools_from)
        return;
    struct pools_from_figures *copy = ARENA_NEW(&snapshot->arena, struct pools_from_figures);
    *copy = *pools_from;
    copy->last_error = arena_strdup(&snapshot->arena, pools_from->last_error);
    snapshot->pools_from = copy;
}

static void copy_upgrade(struct snapshot *snapshot, const struct upgrade_figures *upgrade)
{
    snapshot->upgrade = *upgrade;
    snapshot->upgrade.last_error = arena_strdup(&snapshot->arena, upgrade->last_error);
}

static bool repeats_earlier(const struct listener_settings *listener, size_t index)
{
    for (size_t i = 0; i < index; i++)
        if (text_equal(listener->tls.items[i].cert, listener->tls.items[index].cert))
            return true;
    return false;
}

static void describe_certificates(const struct setup *setup, struct snapshot *snapshot)
{
    size_t most = 0;
    for (size_t i = 0; i < setup->config->listen.count; i++)
        most += setup->config->listen.items[i].tls.count;
    snapshot->certificates.items = ARENA_ARRAY(&snapshot->arena, struct certificate_figures, most);

    for (size_t i = 0; i < setup->config->listen.count; i++) {
        const struct listener_settings *listener = &setup->config->listen.items[i];
        const struct tls_context *tls = setup->listeners.items[i].plan.tls;
        struct address_text address;
        for (size_t j = 0; j < listener->tls.count; j++)
            if (listener->tls.items[j].cert && !repeats_earlier(listener, j))
                snapshot->certificates.items[snapshot->certificates.count++] =
                    (struct certificate_figures){
                        arena_strdup(&snapshot->arena,
                                     address_format(&listener->address, &address).at),
                        arena_strdup(&snapshot->arena, listener->tls.items[j].cert),
                        (uint64_t)MAX(tls_context_expiry(tls, j), 0),
                    };
    }
}

static void post(struct published_stats *published, struct snapshot *figures)
{
    pthread_mutex_lock(&published->lock);
    struct snapshot *old = published->figures;
    published->figures = figures;
    pthread_mutex_unlock(&published->lock);
    if (old)
        arena_free(&old->arena);
    free(old);
}

void report_publish(struct daemon *daemon)
{
    struct snapshot *figures = xcalloc(1, sizeof *figures);
    figures->process = daemon->meter.figures;
    copy_outcomes(figures, &daemon->reloads,
                  daemon->pools_from.settings ? &daemon->pools_from.figures : NULL);
    copy_upgrade(figures, &daemon->upgrade.figures);
    stalls_describe(&daemon->stalls, figures);
    if (daemon->setup.config)
        describe_certificates(&daemon->setup, figures);
    acme_describe(daemon->acme, figures);
    post(&daemon->published, figures);
}

void report_withdraw(struct daemon *daemon)
{
    post(&daemon->published, NULL);
}

static void copy_acme(struct snapshot *to, const struct snapshot *from)
{
    to->acme.count = from->acme.count;
    to->acme.items = ARENA_ARRAY(&to->arena, struct acme_figures, to->acme.count);
    for (size_t i = 0; i < to->acme.count; i++) {
        struct acme_figures *copy = &to->acme.items[i];
        *copy = from->acme.items[i];
        copy->host = arena_strdup(&to->arena, copy->host);
        copy->last_error = arena_strdup(&to->arena, copy->last_error);
    }
}

static void copy_figures(struct snapshot *to, const struct snapshot *from)
{
    to->process = from->process;
    copy_outcomes(to, &from->reload, from->pools_from);
    copy_upgrade(to, &from->upgrade);
    copy_acme(to, from);

    to->loops.count = from->loops.count;
    to->loops.items = ARENA_ARRAY(&to->arena, struct loop_figures, to->loops.count);
    for (size_t i = 0; i < to->loops.count; i++) {
        to->loops.items[i] = from->loops.items[i];
        to->loops.items[i].name = arena_strdup(&to->arena, from->loops.items[i].name);
    }

    to->certificates.count = from->certificates.count;
    to->certificates.items =
        ARENA_ARRAY(&to->arena, struct certificate_figures, to->certificates.count);
    for (size_t i = 0; i < to->certificates.count; i++) {
        const struct certificate_figures *each = &from->certificates.items[i];
        to->certificates.items[i] =
            (struct certificate_figures){arena_strdup(&to->arena, each->listener),
                                         arena_strdup(&to->arena, each->file), each->expires_at};
    }
}

void report_describe(struct snapshot *snapshot, void *context)
{
    struct daemon *daemon = context;
    snapshot->version = LINKD_VERSION;
    snapshot->uptime = clock_now() - daemon->started_at;
    frontend_stats(&daemon->frontend, &snapshot->clients, &snapshot->memory);
    snapshot->spool_bytes = spool_disk_bytes();

    pthread_mutex_lock(&daemon->published.lock);
    copy_figures(snapshot, daemon->published.figures);
    pthread_mutex_unlock(&daemon->published.lock);
}

void report_status(const struct daemon *daemon, const char *state)
{
    const char *upgrade =
        daemon->upgrade.is_latest_failure ? daemon->upgrade.figures.last_error : NULL;
    const struct slice error = slice_of(upgrade ? upgrade : daemon->reloads.last_error);
    const char *failure = upgrade ? "; the last upgrade failed: " : "; the last reload failed: ";
    service_notify("%sSTATUS=Serving generation %" PRIu64 "%s%.*s", state,
                   daemon->reloads.generation, error.len ? failure : "",
                   SLICE_ARG(slice_before(error, '\n')));
}

void report_error(enum log_level level, const char *consequence, const struct error *error)
{
    struct slice rest = slice_of(error->text), line = rest;
    slice_next(&rest, '\n', &line);
    log_write(level, "%s: %.*s", consequence, SLICE_ARG(line));
    while (slice_next(&rest, '\n', &line))
        log_write(level, "%.*s", SLICE_ARG(line));
}
