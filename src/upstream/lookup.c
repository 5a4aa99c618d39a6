/* `lock` guards the queue, the count of threads, and each lookup's `is_running` and `is_cancelled`.
 * A running lookup is its thread's, which frees it if it was cancelled meanwhile. */
#include "lookup.h"

#include "linkd/base/thread.h"

#include <netdb.h>
#include <pthread.h>
#include <stdlib.h>

#define MAX_THREADS 32

struct lookup {
    struct link link;
    struct mail mail;
    struct loop *loop;
    char *name;
    lookup_done *done;
    void *context;
    bool is_running, is_cancelled;
    struct lookup_result result;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list queue = {{&queue.ends, &queue.ends}};
static unsigned thread_count;

static void lookup_free(struct lookup *lookup)
{
    free(lookup->name);
    free(lookup);
}

static void add_address(struct lookup_result *result, const struct addrinfo *info)
{
    struct address address = {.len = info->ai_addrlen};
    memcpy(&address.storage, info->ai_addr, info->ai_addrlen);
    struct ip ip;
    if (result->count == LOOKUP_MAX_ADDRESSES || !address_ip(&address, &ip))
        return;
    for (size_t i = 0; i < result->count; i++)
        if (ip_equal(&result->ips[i], &ip))
            return;
    result->ips[result->count++] = ip;
}

static void resolve(const char *name, struct lookup_result *result)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    struct addrinfo *found;
    const int failed = getaddrinfo(name, NULL, &hints, &found);
    if (!failed) {
        for (const struct addrinfo *info = found; info; info = info->ai_next)
            add_address(result, info);
        freeaddrinfo(found);
    }
    if (result->count == 0)
        result->error = gai_strerror(failed ? failed : EAI_NONAME);
}

static void *work_off_queue(void *argument)
{
    (void)argument;
    pthread_setname_np(pthread_self(), "lookup");
    pthread_mutex_lock(&lock);
    while (!list_is_empty(&queue)) {
        struct lookup *lookup = CONTAINER_OF(list_first(&queue), struct lookup, link);
        link_remove(&lookup->link);
        lookup->is_running = true;
        pthread_mutex_unlock(&lock);
        resolve(lookup->name, &lookup->result);
        pthread_mutex_lock(&lock);
        lookup->is_running = false;
        if (lookup->is_cancelled)
            lookup_free(lookup);
        else
            mail_post(lookup->loop, &lookup->mail, 1);
    }
    thread_count--;
    pthread_mutex_unlock(&lock);
    return NULL;
}

static bool spawn_thread(void)
{
    pthread_t thread;
    const bool started = thread_spawn(&thread, work_off_queue, NULL);
    if (started)
        pthread_detach(thread);
    return started;
}

static void on_result(struct mail *mail, unsigned bits)
{
    (void)bits;
    struct lookup *lookup = CONTAINER_OF(mail, struct lookup, mail);
    /* Its thread posts under the lock. Once that is free, it has let go of the loop too. */
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
    lookup->done(&lookup->result, lookup->context);
    lookup_free(lookup);
}

struct lookup *lookup_start(struct loop *loop, const char *name, lookup_done *done, void *context)
{
    struct lookup *lookup = xcalloc(1, sizeof *lookup);
    lookup->mail = (struct mail){.name = "the result of a name lookup", .deliver = on_result};
    lookup->loop = loop;
    lookup->name = xstrdup(name);
    lookup->done = done;
    lookup->context = context;

    pthread_mutex_lock(&lock);
    if (thread_count < MAX_THREADS && spawn_thread())
        thread_count++;
    if (thread_count > 0) {
        list_append(&queue, &lookup->link);
    } else {
        lookup->result.error = "no thread could be started";
        mail_post(loop, &lookup->mail, 1);
    }
    pthread_mutex_unlock(&lock);
    return lookup;
}

void lookup_cancel(struct lookup *lookup)
{
    if (!lookup)
        return;
    pthread_mutex_lock(&lock);
    lookup->is_cancelled = true;
    if (!lookup->is_running) {
        link_remove(&lookup->link);
        mail_withdraw(lookup->loop, &lookup->mail);
        lookup_free(lookup);
    }
    pthread_mutex_unlock(&lock);
}
