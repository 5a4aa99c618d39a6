#include "local.h"

#include "connection_pool.h"

#include "linkd/base/random.h"
#include "linkd/base/table.h"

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
        .candidate.member = member,
        .upstream = upstream,
        .references = 1,
    };
    list_init(&local->idle);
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

static struct slice key_of(struct member *const *member)
{
    return (struct slice){(const char *)member, sizeof(struct member *)};
}

/* Under the upstream's lock. An endpoint that stays keeps its turn and its connections. */
static struct candidates copy_members(struct local_upstream *local, const struct balancer *balancer)
{
    struct table former = {0};
    for (size_t i = 0; i < local->candidates.count; i++) {
        struct candidate *candidate = local->candidates.items[i];
        local_endpoint_of(candidate)->is_gone = true;
        table_put(&former, key_of(&candidate->member), local_endpoint_of(candidate));
    }
    const struct candidates copy = {xcalloc(balancer->count + 1, sizeof(struct candidate *)),
                                    balancer->count};
    for (size_t i = 0; i < copy.count; i++) {
        struct local_endpoint *endpoint = table_get(&former, key_of(&balancer->members[i]));
        if (!endpoint)
            endpoint = local_endpoint_create(local, balancer->members[i]);
        endpoint->is_gone = false;
        endpoint->candidate.weight = balancer->members[i]->weight;
        copy.items[i] = &endpoint->candidate;
    }
    table_free(&former);
    return copy;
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
    const struct candidates former = local->candidates;
    pthread_mutex_lock(&upstream->lock);
    local->version = upstream->version;
    local->policy = upstream->policy;
    local->awaits_addresses = upstream->awaits_addresses;
    local->is_retired = upstream->is_retired;
    local->candidates = copy_members(local, &upstream->balancer);
    pthread_mutex_unlock(&upstream->lock);
    drop_gone(former);
}

void local_upstream_release(struct local_upstream *local)
{
    if (--local->references > 0)
        return;
    const struct candidates former = local->candidates;
    free(copy_members(local, &(struct balancer){0}).items);
    drop_gone(former);

    struct upstream *upstream = local->upstream;
    pthread_mutex_lock(&upstream->lock);
    upstream->reused += local->reused;
    link_remove(&local->in_upstream);
    pthread_mutex_unlock(&upstream->lock);
    mail_withdraw(local->loop, &local->news);
    timer_cancel(&local->trim_timer);
    upstream_release(upstream);
    free(local);
}

static void unlist(struct local_upstream *local)
{
    link_remove(&local->in_bucket);
    local_upstream_release(local);
}

static void on_news(struct mail *mail, unsigned bits)
{
    (void)bits;
    struct local_upstream *local = CONTAINER_OF(mail, struct local_upstream, news);
    local_upstream_refresh(local);
    if (local->is_retired && link_is_listed(&local->in_bucket))
        unlist(local);
}

void locals_outdate(struct upstream *upstream)
{
    upstream->version++;
    LIST_FOR_EACH (link, &upstream->locals) {
        struct local_upstream *local = CONTAINER_OF(link, struct local_upstream, in_upstream);
        mail_post(local->loop, &local->news, 1);
    }
}

static struct local_upstream *local_upstream_create(struct loop *loop, struct upstream *upstream)
{
    struct local_upstream *local = xmalloc(sizeof *local);
    *local = (struct local_upstream){
        .upstream = upstream,
        .loop = loop,
        .references = 1,
        .news = {.name = "following an upstream's servers", .deliver = on_news},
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
