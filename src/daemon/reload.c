/* Putting a configuration in force. All that can fail comes first, and none of it is seen by a
 * client, so a failure changes nothing. */
#include "daemon.h"
#include "handover.h"
#include "pid_file.h"
#include "service.h"
#include "signals.h"

#include "linkd/config/config.h"

#include <inttypes.h>

static void log_change(const char *key, const char *was, const char *is, void *context)
{
    (void)context;
    log_info("%s: %s -> %s", key, was ? was : "(none)", is ? is : "(none)");
}

static void ignore_change(const char *key, const char *was, const char *is, void *context)
{
    (void)key, (void)was, (void)is, (void)context;
}

/* A change of log level is itself logged, if either level allows it. */
static void announce(const struct daemon *daemon, const struct setup *before, const char *origin)
{
    const struct config *config = daemon->setup.config;
    if (before->config) {
        log_set_level(MAX(before->config->log_level, config->log_level));
        const size_t changes = config_diff(before->config, config, log_change, NULL);
        log_info("reloaded %s as generation %" PRIu64 ", with %zu changed value%s", origin,
                 daemon->reloads.generation, changes, changes == 1 ? "" : "s");
    }
    listeners_announce(&daemon->setup.listeners, &before->listeners, &daemon->inherited);
    log_set_level(config->log_level);
}

/* For a reload, gateway_apply() is the point of no return. Only a start has a step after it. */
static bool prepare(struct daemon *daemon, struct setup *next, const char *new_pid_file,
                    struct error *error)
{
    const struct listeners *current =
        daemon->setup.config ? &daemon->setup.listeners : &daemon->handed_over;
    if (listeners_open(&next->listeners, current, &daemon->inherited, error) &&
        acme_prepare(&daemon->acme, daemon->control, next->config, next->managed_hosts, error) &&
        pid_file_draft(new_pid_file, error) &&
        gateway_apply(daemon->gateway, next->generation, error) &&
        handover_catch_up(daemon->gateway, daemon->control, error))
        return true;
    pid_file_discard(new_pid_file);
    listeners_close(&next->listeners, current);
    return false;
}

bool reload_apply(struct daemon *daemon, struct setup *next, const char *origin,
                  struct error *error)
{
    struct setup before = daemon->setup;
    const char *old_pid_file = before.config ? before.config->pid_file : NULL;
    const bool moves_pid_file = !text_equal(old_pid_file, next->config->pid_file);
    if (!prepare(daemon, next, moves_pid_file ? next->config->pid_file : NULL, error)) {
        setup_free(next);
        return false;
    }
    if (moves_pid_file) {
        pid_file_remove(old_pid_file);
        pid_file_commit(next->config->pid_file);
    }

    daemon->setup = *next;
    *next = (struct setup){0};
    daemon->reloads.generation++;
    acme_configure(daemon->acme, daemon->setup.config, daemon->setup.managed_hosts);
    if (!before.config) /* the first request may be for /stats */
        report_publish(daemon);
    listeners_divert(before.config ? &before.listeners : &daemon->handed_over,
                     &daemon->setup.listeners);
    handover_announce();
    frontend_configure(&daemon->frontend, daemon->setup.config, &daemon->setup.listeners);
    announce(daemon, &before, origin);
    listeners_close(&before.listeners, &daemon->setup.listeners);
    pools_from_configure(&daemon->pools_from, daemon->setup.config->pools_from);
    setup_free(&before);
    trimmer_request(&daemon->trimmer);
    return true;
}

static void on_file_changed(void *daemon)
{
    reload_file(daemon);
}

void reload_follow_sources(struct daemon *daemon)
{
    if (daemon->is_stopping || !daemon->setup.config->watch) {
        file_watch_stop(daemon->watch);
        daemon->watch = NULL;
    } else if (!daemon->watch) {
        daemon->watch = file_watch_start(daemon->control, daemon->source, on_file_changed, daemon);
    }
    if (daemon->is_stopping) {
        pools_from_configure(&daemon->pools_from, NULL);
        acme_stop(daemon->acme);
    }
    pools_from_poll_now(&daemon->pools_from);
}

/* The file alone must be valid, since a restart has no document to lay over it. */
static struct config *read_file(const struct daemon *daemon, struct error *error)
{
    struct source *source = daemon->source;
    struct config *config = source_load(source, error);
    if (!config)
        return NULL;

    /* `auto` keeps the loops that there are, even if the usable CPUs have changed. */
    const unsigned loops = (unsigned)daemon->frontend.count;
    if (config->loops_are_auto)
        config->loops = loops;
    if (config->loops != loops) {
        error_set(error, "%s: loops: a change from %u to %u needs an upgrade or a restart",
                  source->file, loops, config->loops);
        config_free(config);
        return NULL;
    }
    if (!config->pools_from || daemon->pools_from.document.len == 0)
        return config;

    config_free(config);
    struct error conflict;
    config = config_load(source->tried, daemon->pools_from.document, &conflict);
    if (!config)
        error_set(error, "%s does not fit the document from pools_from: %s", source->file,
                  conflict.text);
    return config;
}

static bool apply_file(struct daemon *daemon, struct error *error)
{
    struct setup next;
    struct config *config = read_file(daemon, error);
    if (!config || !setup_build(&next, config, NULL, error) ||
        !reload_apply(daemon, &next, daemon->source->file, error))
        return false;
    source_accept(daemon->source);
    reload_follow_sources(daemon);
    return true;
}

void reload_file(struct daemon *daemon)
{
    if (daemon->is_stopping) {
        log_warning("not reloading, as linkd is stopping");
        return;
    }
    if (upgrade_defers(daemon, COMMAND_RELOAD))
        return;
    service_notify("RELOADING=1\nMONOTONIC_USEC=%" PRId64, clock_now() / MICROSECOND);

    struct error *error = &daemon->reload_error;
    const bool applied = daemon->source->file
                             ? apply_file(daemon, error)
                             : error_set(error, "linkd was started without a file");
    daemon->reloads.succeeded += applied;
    daemon->reloads.failed += !applied;
    daemon->reloads.last_failed = !applied;
    daemon->upgrade.is_latest_failure &= applied;
    daemon->reloads.last_error = applied ? NULL : error->text;
    report_publish(daemon);
    if (!applied)
        report_error(LEVEL_ERROR, "the reload failed, and nothing has changed", error);
    report_status(daemon, "READY=1\n");
}

bool reload_pools(struct pools_from *centre, struct slice document, struct error *error)
{
    struct daemon *daemon = CONTAINER_OF(centre, struct daemon, pools_from);
    struct config *config = config_load(daemon->source->in_force, document, error);
    if (!config)
        return false;
    if (daemon->reloads.last_failed && daemon->watch) /* the old document may be why */
        file_watch_retry(daemon->watch);
    if (config_diff(daemon->setup.config, config, ignore_change, NULL) == 0) {
        config_free(config);
        return true;
    }

    struct setup next;
    if (!setup_build(&next, config, &daemon->setup, error) ||
        !reload_apply(daemon, &next, "the pools from pools_from", error))
        return false;
    report_publish(daemon);
    report_status(daemon, "");
    return true;
}
