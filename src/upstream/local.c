#include "local.h"

#include "connection_pool.h"

#include "linkd/base/random.h"

#include <openssl/ssl.h>
#include <stdlib.h>

enum { BUCKETS = 512 };

/* A loop's copies, by the address of their upstream. It holds a reference to each. */
struct directory {
    struct list buckets[BUCKETS];
};

/* Endpoints */

static struct local_endpoint *local_endpoint_create(struct local_upstream *upstream,
                                                    struct member *member)
{
    struct local_endpoint *local = xmalloc(sizeof *local);
    *local = (struct local_endpoint){
        .candidate.entry.member = member,
        .upstream = upstream,
        .references = 1,
    };
    list_init(&local->idle);
    list_init(&local->shared);
    endpoint_retain(endpoint_of(member));
    return local;
}

void local_endpoint_release(struct local_endpoint *local)
{
    if (--local->references > 0)
        return;
    SSL_SESSION_free(local->tls_session);
    endpoint_release(endpoint_behind(local));
    free(local);
}

/* Under the upstream's lock. Both lists are in one order, so this is a merge. An endpoint that
 * stays keeps its turn and its connections. Returns those before, some now marked as gone. */
static struct candidates copy_roster(struct local_upstream *local, const struct roster *roster)
{
    const struct candidates former = local->candidates;
    struct candidate **items = xcalloc(roster->count + 1, sizeof *items);
    size_t next = 0;
    for (size_t i = 0; i < roster->count; i++) {
        const struct roster_entry *entry = &roster->entries[i];
        int order = 1;
        while (next < former.count &&
               (order = roster_entry_compare(&former.items[next]->entry, entry)) < 0)
            local_endpoint_of(former.items[next++])->is_gone = true;
        items[i] = order == 0 ? former.items[next++]
                              : &local_endpoint_create(local, entry->member)->candidate;
        items[i]->entry = *entry;
    }
    while (next < former.count)
        local_endpoint_of(former.items[next++])->is_gone = true;
    local->candidates.items = items;
    local->candidates.count = roster->count;
    return former;
}

static void drop_gone(struct candidates former)
{
    for (size_t i = 0; i < former.count; i++) {
        struct local_endpoint *endpoint = local_endpoint_of(former.items[i]);
        if (endpoint->is_gone) {
            connection_pool_clear(endpoint);
            local_endpoint_release(endpoint);
        }
    }
    free(former.items);
}

/* Upstreams */

void local_upstream_refresh(struct local_upstream *local)
{
    struct upstream *upstream = local->upstream;
    if (local->version == upstream->version)
        return;
    pthread_mutex_lock(&upstream->lock);
    local->version = upstream->version;
    local->policy = upstream->policy;
    local->awaits_addresses = upstream->awaits_addresses;
    local->is_retired = upstream->is_retired;
    local->has_both_families = upstream->has_both_families;
    const struct candidates former = copy_roster(local, &upstream->roster);
    pthread_mutex_unlock(&upstream->lock);
    candidates_arrange(&local->candidates);
    drop_gone(former);
}

void local_upstream_release(struct local_upstream *local)
{
    if (--local->references > 0)
        return;
    drop_gone(copy_roster(local, &(struct roster){0}));
    free(local->candidates.items);

    struct upstream *upstream = local->upstream;
    pthread_mutex_lock(&upstream->lock);
    upstream->requests += local->requests;
    upstream->reused += local->reused;
    link_remove(&local->in_upstream);
    pthread_mutex_unlock(&upstream->lock);
    mail_withdraw(local->loop, &local->update);
    timer_cancel(&local->trim_timer);
    upstream_release(upstream);
    free(local);
}

static void unlist(struct local_upstream *local)
{
    link_remove(&local->in_bucket);
    local_upstream_release(local);
}

static void on_update(struct mail *mail, unsigned bits)
{
    (void)bits;
    struct local_upstream *local = CONTAINER_OF(mail, struct local_upstream, update);
    local_upstream_refresh(local);
    if (local->is_retired && link_is_listed(&local->in_bucket))
        unlist(local);
}

void locals_outdate(struct upstream *upstream)
{
    upstream->version++;
    LIST_FOR_EACH (link, &upstream->locals) {
        struct local_upstream *local = CONTAINER_OF(link, struct local_upstream, in_upstream);
        mail_post(local->loop, &local->update, 1);
    }
}

static struct local_upstream *local_upstream_create(struct loop *loop, struct upstream *upstream)
{
    struct local_upstream *local = xmalloc(sizeof *local);
    *local = (struct local_upstream){
        .upstream = upstream,
        .loop = loop,
        .references = 1,
        .candidates.random_state = random_u64(),
        .update = {.name = "following an upstream's servers", .deliver = on_update},
    };
    connection_pool_init(local);
    upstream->references++;
    pthread_mutex_lock(&upstream->lock);
    list_append(&upstream->locals, &local->in_upstream);
    pthread_mutex_unlock(&upstream->lock);
    return local;
}

/* The directory */

static void *directory_create(struct loop *loop)
{
    (void)loop;
    struct directory *directory = xmalloc(sizeof *directory);
    for (size_t i = 0; i < BUCKETS; i++)
        list_init(&directory->buckets[i]);
    return directory;
}

static void directory_destroy(void *state)
{
    struct directory *directory = state;
    for (size_t i = 0; i < BUCKETS; i++)
        LIST_FOR_EACH (link, &directory->buckets[i])
            unlist(CONTAINER_OF(link, struct local_upstream, in_bucket));
    free(directory);
}

static struct loop_local directories = {.create = directory_create, .destroy = directory_destroy};

static struct local_upstream *find_or_add(struct loop *loop, struct upstream *upstream)
{
    struct directory *directory = loop_local(loop, &directories);
    struct list *bucket = &directory->buckets[random_mix((uintptr_t)upstream) % BUCKETS];
    LIST_FOR_EACH (link, bucket) {
        struct local_upstream *local = CONTAINER_OF(link, struct local_upstream, in_bucket);
        if (local->upstream == upstream)
            return local;
    }
    struct local_upstream *local = local_upstream_create(loop, upstream);
    list_append(bucket, &local->in_bucket);
    return local;
}

struct local_upstream *local_upstream_get(struct loop *loop, struct upstream *upstream)
{
    struct local_upstream *local = find_or_add(loop, upstream);
    local->references++;
    local_upstream_refresh(local);
    return local;
}

void locals_close_idle(struct loop *loop)
{
    struct directory *directory = loop_local(loop, &directories);
    for (size_t i = 0; i < BUCKETS; i++)
        LIST_FOR_EACH (link, &directory->buckets[i])
            connection_pool_shrink(CONTAINER_OF(link, struct local_upstream, in_bucket));
}
