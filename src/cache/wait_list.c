#include "wait_list.h"

#include "memory.h"

#include <stdlib.h>

struct wait_list *wait_list_create(void)
{
    struct wait_list *wait_list = xmalloc(sizeof *wait_list);
    *wait_list = (struct wait_list){.lock = PTHREAD_MUTEX_INITIALIZER};
    list_init(&wait_list->waiters);
    return wait_list;
}

struct cache_entry *wait_list_destroy(struct wait_list *wait_list)
{
    struct cache_entry *response = wait_list->response;
    pthread_mutex_destroy(&wait_list->lock);
    free(wait_list);
    return response;
}

static void tell(const struct wait_list *wait_list, struct fill_waiter *waiter)
{
    if (wait_list->response && cache_reader_open(&waiter->place, wait_list->response->body))
        waiter->response = wait_list->response;
    waiter->unshared = waiter->is_follower ? (struct unshared){0} : wait_list->unshared;
    mail_post(waiter->loop, &waiter->mail, 1);
}

void wait_list_resolve(struct wait_list *wait_list, enum fill_outcome outcome,
                       struct cache_entry *response, struct unshared unshared)
{
    pthread_mutex_lock(&wait_list->lock);
    if (wait_list->outcome == FILL_UNDER_WAY) {
        wait_list->outcome = outcome;
        wait_list->response = response ? cache_entry_retain(response) : NULL;
        wait_list->unshared = unshared;
        LIST_FOR_EACH (link, &wait_list->waiters) {
            link_remove(link);
            tell(wait_list, CONTAINER_OF(link, struct fill_waiter, link));
        }
    }
    pthread_mutex_unlock(&wait_list->lock);
}

bool wait_list_has_waiters(struct wait_list *wait_list)
{
    pthread_mutex_lock(&wait_list->lock);
    const bool is_waiting = !list_is_empty(&wait_list->waiters);
    pthread_mutex_unlock(&wait_list->lock);
    return is_waiting;
}

void fill_wait(struct fill_waiter *waiter, struct cache_entry *pending, bool is_follower)
{
    struct wait_list *wait_list = pending->wait_list;
    waiter->is_follower = is_follower;
    waiter->pending = cache_entry_retain(pending);
    waiter->response = NULL;
    waiter->place = (struct cache_reader){.loop = waiter->loop};
    pthread_mutex_lock(&wait_list->lock);
    if (wait_list->outcome == FILL_UNDER_WAY)
        list_append(&wait_list->waiters, &waiter->link);
    else
        tell(wait_list, waiter);
    pthread_mutex_unlock(&wait_list->lock);
    cache_count_waiting(pending->cache, is_follower);
}

enum fill_outcome fill_outcome(struct fill_waiter *waiter)
{
    struct wait_list *wait_list = waiter->pending->wait_list;
    pthread_mutex_lock(&wait_list->lock);
    const enum fill_outcome outcome = wait_list->outcome;
    pthread_mutex_unlock(&wait_list->lock);
    return outcome;
}

void fill_leave(struct fill_waiter *waiter)
{
    if (!waiter->pending)
        return;
    struct wait_list *wait_list = waiter->pending->wait_list;
    pthread_mutex_lock(&wait_list->lock);
    link_remove(&waiter->link);
    pthread_mutex_unlock(&wait_list->lock);
    mail_withdraw(waiter->loop, &waiter->mail);
    cache_reader_close(&waiter->place);
    cache_count_waiting(waiter->pending->cache, -waiter->is_follower);
    cache_entry_release(waiter->pending);
    waiter->pending = NULL;
}
