/* What the control thread does by the clock. */
#include "daemon.h"
#include "service.h"

#define LAG_INTERVAL (250 * MILLISECOND)

/* So that a stall has to outlast most of the watchdog's interval before systemd acts on it. */
#define PINGS_PER_INTERVAL 4

/* About what a connection holds outside the blocks, counting TLS. */
#define CONNECTION_BYTES (8 * KIB)

static void on_lag_timer(struct timer *timer)
{
    struct daemon *daemon = CONTAINER_OF(timer, struct daemon, lag_timer);
    const nanos now = clock_now();
    timer_set(timer, now + LAG_INTERVAL);
    stalls_check(&daemon->stalls, now);
    report_publish(daemon);
}

static void on_housekeeping(struct timer *timer)
{
    struct daemon *daemon = CONTAINER_OF(timer, struct daemon, housekeeping);
    const nanos now = clock_now();
    timer_set(timer, now + SECOND);
    gateway_maintain(daemon->gateway, now);

    struct client_stats clients = {0};
    struct block_stats memory = {0};
    frontend_stats(&daemon->frontend, &clients, &memory);
    trimmer_tick(&daemon->trimmer,
                 memory.used_bytes + memory.cached_bytes + clients.open * CONNECTION_BYTES);
    process_meter_read(&daemon->meter);
}

static void on_watchdog(struct timer *timer)
{
    const struct daemon *daemon = CONTAINER_OF(timer, struct daemon, watchdog);
    timer_set(timer, clock_now() + service_watchdog_interval() / PINGS_PER_INTERVAL);
    if (!daemon->stalls.is_stuck)
        service_notify("WATCHDOG=1");
}

void upkeep_start(struct daemon *daemon)
{
    timer_init(&daemon->lag_timer, daemon->control, "looking for stalls", on_lag_timer);
    timer_init(&daemon->housekeeping, daemon->control, "upkeep", on_housekeeping);
    timer_init(&daemon->watchdog, daemon->control, "pinging the watchdog", on_watchdog);
    on_housekeeping(&daemon->housekeeping);
    on_lag_timer(&daemon->lag_timer);
    if (service_watchdog_interval() != NEVER)
        timer_set(&daemon->watchdog, clock_now());
}

void upkeep_stop(struct daemon *daemon)
{
    timer_cancel(&daemon->lag_timer);
    timer_cancel(&daemon->housekeeping);
    timer_cancel(&daemon->watchdog);
}
