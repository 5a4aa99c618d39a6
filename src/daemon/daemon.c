/* Starting, handling signals, and taking it all down again. */
#include "daemon.h"

#include "handover.h"
#include "pid_file.h"
#include "service.h"
#include "signals.h"

#include <stdlib.h>

static void on_signals(struct watch *watch, short events)
{
    (void)events;
    struct daemon *daemon = CONTAINER_OF(watch, struct daemon, signals);
    const unsigned commands = signals_take_commands();
    if (commands & COMMAND_REAP)
        process_reap_children();
    if (commands & COMMAND_REOPEN_LOG) {
        gateway_reopen_log(daemon->gateway);
        upgrade_defers(daemon, COMMAND_REOPEN_LOG);
    }
    if (commands & COMMAND_STOP) {
        upgrade_cancel(daemon);
        drain_begin(daemon);
    }
    if (commands & COMMAND_RELOAD)
        reload_file(daemon);
    if (commands & COMMAND_UPGRADE)
        upgrade_begin(daemon);
}

/* The first configuration is put in force as any later one is. */
static bool start(struct daemon *daemon, struct setup *first, struct error *error)
{
    return listeners_inherit(&daemon->inherited, error) &&
           handover_take_sockets(&daemon->handed_over, &daemon->inherited, error) &&
           frontend_start(&daemon->frontend, first->config->loops, daemon->gateway, error) &&
           reload_apply(daemon, first, NULL, error);
}

/* Of the predecessor's sockets, those that the file no longer names go as they would in a reload.
 */
static void take_over(struct daemon *daemon)
{
    handover_finish();
    listeners_close(&daemon->handed_over, &daemon->setup.listeners);
}

static void serve(struct daemon *daemon)
{
    take_over(daemon);
    watch_init(&daemon->signals, daemon->control, signals_descriptor(), "a signal", on_signals);
    watch_set(&daemon->signals, EV_READ);
    reload_follow_sources(daemon);
    upkeep_start(daemon);
    log_info("linkd %s is ready", LINKD_VERSION);
    report_status(daemon, "READY=1\n");

    loop_run(daemon->control);

    upkeep_stop(daemon);
    watch_set(&daemon->signals, 0);
    timer_cancel(&daemon->timeout); /* TERM may have come as the drain ended */
}

static void assemble(struct daemon *daemon)
{
    pthread_mutex_init(&daemon->published.lock, NULL);
    daemon->gateway = gateway_create(daemon->control, report_describe, daemon);
    pools_from_init(&daemon->pools_from, daemon->control, reload_pools);
    stalls_init(&daemon->stalls, &daemon->frontend, daemon->control);
    process_meter_open(&daemon->meter);
    report_publish(daemon);
}

static void dismantle(struct daemon *daemon)
{
    frontend_stop(&daemon->frontend);
    acme_destroy(daemon->acme);
    listeners_close(&daemon->setup.listeners, &(struct listeners){0});
    if (daemon->setup.config)
        pid_file_remove(daemon->setup.config->pid_file);
    listeners_free(&daemon->handed_over);
    setup_free(&daemon->setup);
    gateway_destroy(daemon->gateway);
    frontend_free(&daemon->frontend);

    report_withdraw(daemon);
    pthread_mutex_destroy(&daemon->published.lock);
    process_meter_close(&daemon->meter);
    stalls_free(&daemon->stalls);
    free(daemon->inherited.items);
    loop_destroy(daemon->control);
}

static int fail_to_start(const struct error *error)
{
    report_error(LEVEL_ERROR, "cannot start", error);
    handover_fail(error);
    service_notify("STATUS=Cannot start: %.*s", (int)strcspn(error->text, "\n"), error->text);
    return EXIT_FAILURE;
}

int daemon_run(struct setup *setup, struct source *source, char *const *arguments)
{
    struct daemon daemon = {
        .started_at = clock_now(),
        .arguments = arguments,
        .control = loop_create("control"),
        .source = source,
    };
    if (!daemon.control) {
        setup_free(setup);
        return fail_to_start(&(struct error){"too many open files"});
    }

    log_set_level(setup->config->log_level);
    log_start();
    assemble(&daemon);
    struct error error;
    const int code = start(&daemon, setup, &error) ? EXIT_SUCCESS : fail_to_start(&error);
    setup_free(setup);
    if (code == EXIT_SUCCESS)
        serve(&daemon);
    dismantle(&daemon);
    if (code == EXIT_SUCCESS)
        log_info("stopped");
    log_stop();
    signals_set_kill_timer(NEVER);
    return code;
}
