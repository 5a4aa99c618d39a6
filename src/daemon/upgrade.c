/* The predecessor's side of an upgrade: it starts the binary again with the listening sockets, and
 * serves as before until that one is ready. handover.h has the protocol. */
#include "daemon.h"
#include "handover.h"
#include "pid_file.h"
#include "service.h"
#include "signals.h"
#include "spawn.h"

#include "linkd/base/chain.h"

#include <errno.h>
#include <signal.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

#define START_TIMEOUT MINUTE

static bool is_assignment_of(const char *assignment, const char *name)
{
    return slice_starts_with(slice_of(assignment), slice_of(name)) &&
           assignment[strlen(name)] == '=';
}

/* Those that speak of this process would mislead the next. It takes over our watchdog, if any. */
static bool is_passed_on(const char *assignment)
{
    static const char *const ours[] = {HANDOVER_VARIABLE, HANDOVER_SOURCES, "LISTEN_PID",
                                       "LISTEN_FDS",      "LISTEN_FDNAMES", "WATCHDOG_PID"};
    for (size_t i = 0; i < COUNT_OF(ours); i++)
        if (is_assignment_of(assignment, ours[i]))
            return false;
    return !is_assignment_of(assignment, "WATCHDOG_USEC") || service_watchdog_interval() != NEVER;
}

static char **environment_with(const char *first, const char *second, struct arena *arena)
{
    size_t count = 0;
    while (environ[count])
        count++;
    char **list = ARENA_ARRAY(arena, char *, count + 3), **next = list;
    for (size_t i = 0; i < count; i++)
        if (is_passed_on(environ[i]))
            *next++ = environ[i];
    next[0] = (char *)first;
    next[1] = (char *)second;
    return list;
}

/* Fills in the plan's descriptors, and returns the assignment that lists the sockets. */
static const char *list_descriptors(const struct daemon *daemon, int channel, int sources,
                                    struct spawn_plan *plan, struct arena *arena)
{
    const struct listeners *listeners = &daemon->setup.listeners;
    int *fds = ARENA_ARRAY(arena, int, 2 + listeners->count + daemon->inherited.count);
    size_t count = 0;
    struct chain text = {0};
    chain_printf(&text, HANDOVER_VARIABLE "=%d", fds[count++] = channel);
    for (size_t i = 0; i < listeners->count; i++)
        if (!listeners->items[i].plan.is_inherited)
            chain_printf(&text, ",%d", fds[count++] = listeners->items[i].plan.fd);
    for (size_t i = 0; i < daemon->inherited.count; i++)
        chain_printf(&text, ",%c%d", HANDOVER_MANAGED,
                     fds[count++] = daemon->inherited.items[i].fd);
    fds[count++] = sources;
    plan->descriptors.items = fds;
    plan->descriptors.count = count;
    return chain_take_text(&text, arena).at;
}

/* As it was given, so a symbolic link is followed afresh. linkd never changes its directory. */
static const char *own_path(void)
{
    return (const char *)getauxval(AT_EXECFN); /* NOLINT(performance-no-int-to-ptr) */
}

static void list_source(void *list, struct supply supply)
{
    if (supply.state == SUPPLY_IN_HAND)
        chain_printf(list, "%s\n", supply.url);
}

/* A file, since the list may be too long for a variable. Returns its descriptor, or -1. */
static int write_sources(const struct gateway *gateway, struct error *error)
{
    struct arena arena = {0};
    struct chain list = {0};
    gateway_visit_supplies(gateway, list_source, &list);
    const struct slice text = chain_take_text(&list, &arena);
    int fd = memfd_create("sources", MFD_CLOEXEC);
    if (fd < 0 || write(fd, text.at, text.len) != (ssize_t)text.len) {
        error_set(error, "cannot list the sources for the new process: %m");
        if (fd >= 0)
            close(fd);
        fd = -1;
    }
    arena_free(&arena);
    return fd;
}

static pid_t start_successor(const struct daemon *daemon, int channel, struct error *error)
{
    const int sources = write_sources(daemon->gateway, error);
    if (sources < 0)
        return -1;
    struct arena arena = {0};
    struct spawn_plan plan = {.path = own_path(), .arguments = daemon->arguments};
    plan.environment =
        environment_with(list_descriptors(daemon, channel, sources, &plan, &arena),
                         arena_printf(&arena, HANDOVER_SOURCES "=%d", sources).at, &arena);
    const pid_t successor = spawn_orphan(&plan, error);
    close(sources);
    arena_free(&arena);
    return successor;
}

/* Returns the commands that were put off meanwhile. */
static unsigned stop_waiting(struct upgrade *upgrade)
{
    const unsigned commands = upgrade->commands;
    timer_cancel(&upgrade->timeout);
    watch_set(&upgrade->channel, 0);
    close(upgrade->channel.fd);
    upgrade->successor = 0;
    upgrade->commands = 0;
    return commands;
}

static void report_failure(struct daemon *daemon)
{
    struct upgrade *upgrade = &daemon->upgrade;
    upgrade->figures.failed++;
    upgrade->is_latest_failure = true;
    upgrade->figures.last_error = upgrade->error.text;
    report_publish(daemon);
    report_error(LEVEL_ERROR, "the upgrade failed, and this process carries on", &upgrade->error);
    report_status(daemon, "");
}

/* A successor may have got as far as writing it. */
static void reclaim_pid_file(const struct daemon *daemon)
{
    struct error error;
    if (pid_file_draft(daemon->setup.config->pid_file, &error))
        pid_file_commit(daemon->setup.config->pid_file);
}

static void carry_on(struct daemon *daemon)
{
    const unsigned commands = stop_waiting(&daemon->upgrade);
    reclaim_pid_file(daemon);
    report_failure(daemon);
    if (commands & COMMAND_RELOAD)
        reload_file(daemon);
}

static void pass_on(unsigned commands, pid_t successor)
{
    const union sigval mark = {.sival_int = HANDOVER_PASSED_ON};
    if (commands & COMMAND_RELOAD)
        sigqueue(successor, SIGHUP, mark);
    if (commands & COMMAND_REOPEN_LOG)
        sigqueue(successor, SIGUSR1, mark);
    if (commands & COMMAND_STOP)
        sigqueue(successor, SIGTERM, mark);
}

/* systemd must hear of the new main process before that one speaks, which it does once the channel
 * has closed. It may have read its file, or opened its log, before the signals that came since.
 * Until the channel closes this process stands for the service, so its signals are for both. */
static void step_down(struct daemon *daemon)
{
    const pid_t successor = daemon->upgrade.successor;
    service_notify("MAINPID=%ld", (long)successor);
    service_set_muted(true);
    pid_file_remove(daemon->setup.config->pid_file);
    drain_for_successor(daemon, successor);
    pass_on(daemon->upgrade.commands | signals_peek_commands(), successor);
    stop_waiting(&daemon->upgrade);
}

static void on_message(struct watch *watch, short events)
{
    (void)events;
    struct daemon *daemon = CONTAINER_OF(watch, struct daemon, upgrade.channel);
    struct upgrade *upgrade = &daemon->upgrade;
    char text[sizeof(struct error)];
    const ssize_t len = recv(watch->fd, text, sizeof text, MSG_DONTWAIT);
    const struct slice message = {text, (size_t)MAX(len, 0)};

    if (slice_equal(message, SLICE(HANDOVER_READY)))
        step_down(daemon);
    else if (slice_starts_with(message, SLICE(HANDOVER_FAILED)))
        error_set(&upgrade->error, "%.*s", SLICE_ARG(slice_from(message, strlen(HANDOVER_FAILED))));
    else if (len == 0 || (len < 0 && errno != EAGAIN))
        carry_on(daemon);
}

/* One that has said that it is ready has clients, so it takes over after all. Once the channel is
 * shut, it can no longer say so. Returns whether it was killed. */
static bool kill_unless_ready(struct daemon *daemon)
{
    const struct upgrade *upgrade = &daemon->upgrade;
    char text[sizeof HANDOVER_READY];
    shutdown(upgrade->channel.fd, SHUT_RD);
    const ssize_t len = recv(upgrade->channel.fd, text, sizeof text, MSG_DONTWAIT);
    if (slice_equal((struct slice){text, (size_t)MAX(len, 0)}, SLICE(HANDOVER_READY))) {
        step_down(daemon);
        return false;
    }
    kill(upgrade->successor, SIGKILL);
    return true;
}

static void on_timeout(struct timer *timer)
{
    struct daemon *daemon = CONTAINER_OF(timer, struct daemon, upgrade.timeout);
    if (!kill_unless_ready(daemon))
        return;
    error_set(&daemon->upgrade.error, "the new process was not ready after %gs",
              in_seconds(START_TIMEOUT));
    carry_on(daemon);
}

static bool launch(struct daemon *daemon, struct error *error)
{
    if (getpid() == 1)
        return error_set(error, "linkd is PID 1, so its container would end with it");
    if (!service_can_hand_over())
        return error_set(error, "systemd would stop the service when this process ends; that "
                                "needs Type=notify, and a linkd built with libsystemd");
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return error_set(error, "cannot make a channel to the new process: %m");
    const pid_t successor = start_successor(daemon, ends[1], error);
    close(ends[1]);
    if (successor < 0) {
        close(ends[0]);
        return false;
    }

    struct upgrade *upgrade = &daemon->upgrade;
    upgrade->successor = successor;
    watch_init(&upgrade->channel, daemon->control, ends[0], "upgrading", on_message);
    watch_set(&upgrade->channel, EV_READ);
    timer_init(&upgrade->timeout, daemon->control, "giving up an upgrade", on_timeout);
    timer_set(&upgrade->timeout, clock_now() + START_TIMEOUT);
    return true;
}

void upgrade_begin(struct daemon *daemon)
{
    struct upgrade *upgrade = &daemon->upgrade;
    if (daemon->is_stopping || upgrade->successor) {
        log_warning("not upgrading, as linkd is %s",
                    daemon->is_stopping ? "stopping" : "already doing so");
        return;
    }
    upgrade->figures.last_error = NULL;
    if (!launch(daemon, &upgrade->error)) {
        report_failure(daemon);
        return;
    }
    error_set(&upgrade->error,
              "the new process ended before it was ready, and passed on no reason; it may have "
              "crashed, or lack a library");
    log_info("upgrading: started %s as process %ld", own_path(), (long)upgrade->successor);
    service_notify("STATUS=Upgrading");
}

bool upgrade_defers(struct daemon *daemon, unsigned command)
{
    if (daemon->upgrade.successor)
        daemon->upgrade.commands |= command;
    return daemon->upgrade.successor != 0;
}

void upgrade_cancel(struct daemon *daemon)
{
    if (!daemon->upgrade.successor || !kill_unless_ready(daemon))
        return;
    stop_waiting(&daemon->upgrade);
    reclaim_pid_file(daemon);
    log_info("the upgrade is called off");
}
