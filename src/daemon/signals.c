/* The handlers are our own, not libevent's: a second TERM has to end the process even when the
 * control thread is stuck. They may run on any thread, and touch only atomics and the doorbell. */
#include "signals.h"

#include "handover.h"

#include "linkd/base/core.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

static const struct {
    int number;
    enum command command;
} meanings[] = {
    {SIGTERM, COMMAND_STOP},       {SIGINT, COMMAND_STOP},  {SIGHUP, COMMAND_RELOAD},
    {SIGUSR1, COMMAND_REOPEN_LOG}, {SIGCHLD, COMMAND_REAP}, {SIGUSR2, COMMAND_UPGRADE},
};

static int doorbell = -1;
static atomic_uint commands;
static atomic_bool was_told_to_stop, was_told_directly;

/* False if it is stopping already. A stop that is sent to every process of the service comes once
 * more by way of the predecessor, which is no sign of impatience. */
static bool take_stop(const siginfo_t *info)
{
    const bool is_passed_on =
        info->si_code == SI_QUEUE && info->si_value.sival_int == HANDOVER_PASSED_ON;
    if (!is_passed_on && atomic_exchange(&was_told_directly, true))
        _exit(EXIT_FAILURE);
    return !atomic_exchange(&was_told_to_stop, true);
}

static void on_signal(int number, siginfo_t *info, void *context)
{
    (void)context;
    const int interrupted_errno = errno;
    for (size_t i = 0; i < COUNT_OF(meanings); i++)
        if (meanings[i].number == number &&
            (meanings[i].command != COMMAND_STOP || take_stop(info)))
            commands |= meanings[i].command;
    eventfd_write(doorbell, 1);
    errno = interrupted_errno;
}

static void on_kill_timer(int number)
{
    (void)number;
    _exit(EXIT_FAILURE);
}

static void handle(int number, void (*handler)(int))
{
    const struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
    sigaction(number, &action, NULL);
}

void signals_catch(void)
{
    /* Children that ended before we took their parent's place send no signal. */
    commands = COMMAND_REAP;
    doorbell = eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK);
    const struct sigaction action = {.sa_sigaction = on_signal,
                                     .sa_flags = SA_RESTART | SA_SIGINFO};
    for (size_t i = 0; i < COUNT_OF(meanings); i++)
        sigaction(meanings[i].number, &action, NULL);
    handle(SIGALRM, on_kill_timer);

    /* A write to a closed peer, or past the limit on a file's size, is only an error. */
    handle(SIGPIPE, SIG_IGN);
    handle(SIGXFSZ, SIG_IGN);

    /* Whoever started us may have left some blocked, as a predecessor does. */
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
}

int signals_descriptor(void)
{
    return doorbell;
}

unsigned signals_take_commands(void)
{
    eventfd_t rings;
    eventfd_read(doorbell, &rings);
    return atomic_exchange(&commands, 0);
}

unsigned signals_peek_commands(void)
{
    return commands | (was_told_to_stop ? COMMAND_STOP : 0U);
}

void signals_set_kill_timer(nanos delay)
{
    alarm(delay >= NEVER ? 0 : (unsigned)howmany(delay, SECOND));
}
