/* A loop's life: making it, running it on a thread, and stopping it. */
#include "internal.h"

#include "linkd/base/thread.h"

#include <event2/thread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define DESCRIPTORS_PER_LOOP 4 /* epoll, the doorbell's eventfd, and libevent's signal pipe */
#define THREAD_NAME_MAX 15

_Thread_local struct loop *running_loop;

/* Without locks, event_active() from another thread would not wake a loop. */
static void enable_locking(void)
{
    const int failed = evthread_use_pthreads();
    ASSERT(!failed);
}

/* libevent ends the process if it cannot make its signal pipe, so find out beforehand. */
static bool have_descriptors(void)
{
    int probes[2 * DESCRIPTORS_PER_LOOP];
    size_t opened = 0;
    while (opened < COUNT_OF(probes) && (probes[opened] = eventfd(0, EFD_CLOEXEC)) >= 0)
        opened++;
    for (size_t i = 0; i < opened; i++)
        close(probes[i]);
    return opened == COUNT_OF(probes);
}

static struct event_base *create_base(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, enable_locking);
    if (!have_descriptors())
        return NULL;

    struct event_config *config = event_config_new();
    ASSERT(config);
    event_config_set_flag(config, EVENT_BASE_FLAG_IGNORE_ENV);
    event_config_require_features(config, EV_FEATURE_ET);
    struct event_base *base = event_base_new_with_config(config);
    event_config_free(config);
    return base;
}

static void on_stop(struct mail *mail, unsigned bits)
{
    (void)bits;
    CONTAINER_OF(mail, struct loop, stop)->is_stopped = true;
}

struct loop *loop_create(const char *name)
{
    struct event_base *base = create_base();
    if (!base)
        return NULL;

    struct loop *loop = xcalloc(1, sizeof *loop);
    snprintf(loop->name, sizeof loop->name, "%s", name);
    loop->base = base;
    loop->references = 1;
    loop->stop = (struct mail){.name = "stopping", .deliver = on_stop};
    mailbox_init(loop);
    timers_init(loop);
    watchdog_register(loop);
    return loop;
}

void loop_release(struct loop *loop)
{
    if (atomic_fetch_sub(&loop->references, 1) > 1)
        return;
    mailbox_destroy(loop);
    timers_destroy(loop);
    event_base_free(loop->base);
    free(loop);
}

static unsigned slot_of(struct loop_local *local)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static unsigned slots_given;
    if (!local->slot) {
        pthread_mutex_lock(&lock);
        if (!local->slot)
            local->slot = ++slots_given;
        ASSERT(slots_given <= MAX_LOCALS);
        pthread_mutex_unlock(&lock);
    }
    return local->slot;
}

struct loop *loop_current(void)
{
    return running_loop;
}

void *loop_local(struct loop *loop, struct loop_local *local)
{
    struct locals *locals = &loop->locals;
    void **state = &locals->states[slot_of(local)];
    if (!*state) {
        *state = local->create(loop);
        locals->made[locals->count++] = local;
    }
    return *state;
}

void loop_destroy(struct loop *loop)
{
    while (loop->locals.count > 0) {
        const struct loop_local *local = loop->locals.made[--loop->locals.count];
        local->destroy(loop->locals.states[local->slot]);
    }
    watchdog_unregister(loop);
    loop_release(loop);
}

void loop_run(struct loop *loop)
{
    running_loop = loop;
    for (bool has_mail = true; has_mail || !loop->is_stopped;) {
        const int flags = EVLOOP_ONCE | (has_mail ? EVLOOP_NONBLOCK : EVLOOP_NO_EXIT_ON_EMPTY);
        loop->watches_served = 0;
        const int outcome = event_base_loop(loop->base, flags);
        ASSERT(outcome >= 0);
        loop->has_served_all = true;
        mailbox_deliver_own(loop);
        loop->has_served_all = false;
        has_mail = mailbox_end_turn(loop);
        loop_end_turn(loop);
        mailbox_ring_owed(loop);
    }
    loop->is_stopped = false;
    running_loop = NULL;
}

/* The kernel keeps 15 bytes of a name. A worker's number is the part to save. */
static void name_thread(const char *name)
{
    const char *dash = strrchr(name, '-');
    const char *number = dash && strlen(dash) < THREAD_NAME_MAX ? dash : "";
    const size_t stem = MIN(strlen(name), THREAD_NAME_MAX) - strlen(number);
    char short_name[THREAD_NAME_MAX + 1];
    snprintf(short_name, sizeof short_name, "%.*s%s", (int)stem, name, number);
    pthread_setname_np(pthread_self(), short_name);
}

static void *run_thread(void *argument)
{
    struct loop *loop = argument;
    name_thread(loop->name);
    loop_run(loop);
    return NULL;
}

bool loop_spawn(struct loop *loop)
{
    return thread_spawn(&loop->thread, run_thread, loop);
}

void loop_join(struct loop *loop)
{
    pthread_join(loop->thread, NULL);
}

void loop_stop(struct loop *loop)
{
    mail_post(loop, &loop->stop, 1);
    if (running_loop)
        mailbox_ring_owed(running_loop); /* the caller may be about to wait for it */
}

struct remote_call {
    struct mail mail;
    void (*function)(void *);
    void *argument;
    sem_t returned;
};

static void on_call(struct mail *mail, unsigned bits)
{
    (void)bits;
    struct remote_call *call = CONTAINER_OF(mail, struct remote_call, mail);
    call->function(call->argument);
    sem_post(&call->returned);
}

void loop_call(struct loop *loop, void (*function)(void *), void *argument)
{
    ASSERT(loop != running_loop);
    struct remote_call call = {
        .mail = {.name = "a call from the control thread", .deliver = on_call},
        .function = function,
        .argument = argument,
    };
    sem_init(&call.returned, 0, 0);
    mail_post(loop, &call.mail, 1);
    if (running_loop)
        mailbox_ring_owed(running_loop);
    while (sem_wait(&call.returned) != 0)
        continue; /* a signal interrupted it */
    sem_destroy(&call.returned);
}

const char *loop_name(const struct loop *loop)
{
    return loop->name;
}
