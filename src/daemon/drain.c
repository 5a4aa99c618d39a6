/* Stopping in order: say so, serve on for `shutdown_delay`, finish what was accepted, and at
 * `shutdown_timeout` give up on the rest. After an upgrade nothing need be said, as the service
 * goes on, and there is `upgrade_timeout` to finish in. */
#include "daemon.h"
#include "service.h"
#include "signals.h"

/* For what follows the drain, which takes milliseconds unless a thread is stuck for good. */
#define TEARDOWN_ALLOWANCE (10 * SECOND)

/* How long an idle connection stays open for a request that may be on its way. A client that sends
 * one within it is told to reconnect, and so cannot lose it to the close. */
#define STOP_GRACE SECOND
#define UPGRADE_GRACE (5 * SECOND)

static void on_drained(struct frontend *frontend)
{
    struct daemon *daemon = CONTAINER_OF(frontend, struct daemon, frontend);
    timer_cancel(&daemon->timeout);
    signals_set_kill_timer(TEARDOWN_ALLOWANCE);
    frontend_abandon(frontend); /* an operator may have connected to a loop that finished early */
    loop_stop(daemon->control);
}

static void on_timeout(struct timer *timer)
{
    struct daemon *daemon = CONTAINER_OF(timer, struct daemon, timeout);
    log_warning("%s has passed, so what is left is given up", daemon->timeout_key);
    frontend_abandon(&daemon->frontend);
}

/* Closing our own sockets has new clients refused at once, and lets a successor bind them. An
 * inherited one keeps its backlog for the successor. */
static void close_own_sockets(struct daemon *daemon)
{
    struct listeners kept = listeners_kept_in_drain(&daemon->setup.listeners);
    listeners_shut_out(&daemon->setup.listeners, &kept);
    frontend_configure(&daemon->frontend, daemon->setup.config, &kept);
    listeners_close(&daemon->setup.listeners, &kept);
    listeners_free(&kept);
}

static void on_delay_over(struct timer *timer)
{
    struct daemon *daemon = CONTAINER_OF(timer, struct daemon, delay);
    const struct config *config = daemon->setup.config;
    timer_set(&daemon->timeout, clock_now() + config->shutdown_timeout);

    close_own_sockets(daemon);
    gateway_set_phase(daemon->gateway, PHASE_DRAINING);
    frontend_drain(&daemon->frontend, STOP_GRACE, daemon->control, on_drained);

    log_info("draining for up to %gs; a second signal exits at once",
             in_seconds(config->shutdown_timeout));
    service_notify("STATUS=Draining");
}

static void start_stopping(struct daemon *daemon, const char *timeout_key)
{
    daemon->is_stopping = true;
    daemon->timeout_key = timeout_key;
    timer_init(&daemon->timeout, daemon->control, "giving up the drain", on_timeout);
    reload_follow_sources(daemon);
}

static void give_up_after(struct daemon *daemon, nanos timeout)
{
    timer_set(&daemon->timeout, clock_now() + timeout);
    signals_set_kill_timer(timeout + TEARDOWN_ALLOWANCE);
}

/* The sockets are the successor's too, so none may be shut out or unlinked. */
void drain_for_successor(struct daemon *daemon, pid_t successor)
{
    const struct config *config = daemon->setup.config;
    daemon->has_successor = true;
    start_stopping(daemon, "upgrade_timeout");
    give_up_after(daemon, config->upgrade_timeout);

    frontend_configure(&daemon->frontend, config, &(struct listeners){0});
    listeners_let_go(&daemon->setup.listeners);
    frontend_drain(&daemon->frontend, UPGRADE_GRACE, daemon->control, on_drained);
    log_info("process %ld has taken over; this one finishes its work, for up to %gs",
             (long)successor, in_seconds(config->upgrade_timeout));
}

static void hurry(struct daemon *daemon)
{
    const nanos timeout = daemon->setup.config->shutdown_timeout;
    if (clock_now() + timeout >= daemon->timeout.due)
        return;
    daemon->timeout_key = "shutdown_timeout";
    give_up_after(daemon, timeout);
    log_info("draining for up to %gs more; a second signal exits at once", in_seconds(timeout));
}

void drain_begin(struct daemon *daemon)
{
    if (daemon->has_successor) {
        hurry(daemon);
        return;
    }
    const struct config *config = daemon->setup.config;
    const nanos longest = config->shutdown_delay + config->shutdown_timeout + TEARDOWN_ALLOWANCE;
    signals_set_kill_timer(longest);
    start_stopping(daemon, "shutdown_timeout");

    gateway_set_phase(daemon->gateway, PHASE_LEAVING);
    service_notify("STOPPING=1\nSTATUS=Stopping\nEXTEND_TIMEOUT_USEC=%lld",
                   (long long)(longest / MICROSECOND));
    if (config->shutdown_delay > 0)
        log_info("stopping: /readyz fails, and requests are served for another %gs",
                 in_seconds(config->shutdown_delay));

    timer_init(&daemon->delay, daemon->control, "starting the drain", on_delay_over);
    if (config->shutdown_delay > 0)
        timer_set(&daemon->delay, clock_now() + config->shutdown_delay);
    else
        on_delay_over(&daemon->delay);
}
