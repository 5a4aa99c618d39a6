#include "crowd.h"

#include "memory.h"

#include <stdlib.h>

struct crowd *crowd_create(void)
{
    struct crowd *crowd = xmalloc(sizeof *crowd);
    *crowd = (struct crowd){.lock = PTHREAD_MUTEX_INITIALIZER};
    list_init(&crowd->waiters);
    return crowd;
}

struct cache_entry *crowd_destroy(struct crowd *crowd)
{
    struct cache_entry *response = crowd->response;
    pthread_mutex_destroy(&crowd->lock);
    free(crowd);
    return response;
}

static void tell(const struct crowd *crowd, struct fill_waiter *waiter)
{
    if (crowd->response && cache_reader_open(&waiter->place, crowd->response->body))
        waiter->response = crowd->response;
    waiter->cookies = waiter->is_follower ? (struct headers){0} : crowd->cookies;
    mail_post(waiter->loop, &waiter->mail, 1);
}

void crowd_resolve(struct crowd *crowd, enum fill_outcome outcome, struct cache_entry *response,
                   struct headers cookies)
{
    pthread_mutex_lock(&crowd->lock);
    if (crowd->outcome == FILL_UNDER_WAY) {
        crowd->outcome = outcome;
        crowd->response = response ? cache_entry_retain(response) : NULL;
        crowd->cookies = cookies;
        LIST_FOR_EACH (link, &crowd->waiters) {
            link_remove(link);
            tell(crowd, CONTAINER_OF(link, struct fill_waiter, link));
        }
    }
    pthread_mutex_unlock(&crowd->lock);
}

bool crowd_is_waiting(struct crowd *crowd)
{
    pthread_mutex_lock(&crowd->lock);
    const bool is_waiting = !list_is_empty(&crowd->waiters);
    pthread_mutex_unlock(&crowd->lock);
    return is_waiting;
}

void fill_wait(struct fill_waiter *waiter, struct cache_entry *pending, bool is_follower)
{
    struct crowd *crowd = pending->crowd;
    waiter->is_follower = is_follower;
    waiter->pending = cache_entry_retain(pending);
    waiter->response = NULL;
    waiter->place = (struct cache_reader){.loop = waiter->loop};
    pthread_mutex_lock(&crowd->lock);
    if (crowd->outcome == FILL_UNDER_WAY)
        list_append(&crowd->waiters, &waiter->link);
    else
        tell(crowd, waiter);
    pthread_mutex_unlock(&crowd->lock);
    cache_count_waiting(pending->cache, is_follower);
}

enum fill_outcome fill_outcome(struct fill_waiter *waiter)
{
    struct crowd *crowd = waiter->pending->crowd;
    pthread_mutex_lock(&crowd->lock);
    const enum fill_outcome outcome = crowd->outcome;
    pthread_mutex_unlock(&crowd->lock);
    return outcome;
}

void fill_leave(struct fill_waiter *waiter)
{
    if (!waiter->pending)
        return;
    struct crowd *crowd = waiter->pending->crowd;
    pthread_mutex_lock(&crowd->lock);
    link_remove(&waiter->link);
    pthread_mutex_unlock(&crowd->lock);
    mail_withdraw(waiter->loop, &waiter->mail);
    cache_reader_close(&waiter->place);
    cache_count_waiting(waiter->pending->cache, -waiter->is_follower);
    cache_entry_release(waiter->pending);
    waiter->pending = NULL;
}
