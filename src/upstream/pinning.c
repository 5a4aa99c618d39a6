/* An affinity's lock guards its list and `has_ended`. */
#include "pinning.h"

#include <stdlib.h>

struct affinity {
    atomic_uint references;
    pthread_mutex_t lock;
    struct list connections;
    bool has_ended;
};

bool is_connection_login(const struct headers *headers)
{
    HEADERS_FOR_EACH (header, headers)
        if (slice_equal_nocase(header->name, SLICE("Authorization")) &&
            (slice_starts_with_nocase(header->value, SLICE("NTLM")) ||
             slice_starts_with_nocase(header->value, SLICE("Nego")) || /* Negotiate and Nego2 */
             slice_starts_with_nocase(header->value, SLICE("Kerberos"))))
            return true;
    return false;
}

static struct pooled_connection *connection_at(const struct link *link)
{
    return CONTAINER_OF(link, struct pooled_connection, in_upstream);
}

struct affinity *affinity_create(void)
{
    struct affinity *affinity = xcalloc(1, sizeof *affinity);
    affinity->references = 1;
    pthread_mutex_init(&affinity->lock, NULL);
    list_init(&affinity->connections);
    return affinity;
}

struct affinity *affinity_retain(struct affinity *affinity)
{
    affinity->references++;
    return affinity;
}

void affinity_release(struct affinity *affinity)
{
    if (--affinity->references > 0)
        return;
    pthread_mutex_destroy(&affinity->lock);
    free(affinity);
}

/* Under the lock. */
static struct pooled_connection *unlist(struct affinity *affinity, const struct upstream *upstream)
{
    LIST_FOR_EACH (link, &affinity->connections) {
        if (connection_at(link)->endpoint->upstream == upstream) {
            link_remove(link);
            return connection_at(link);
        }
    }
    return NULL;
}

struct pooled_connection *affinity_take(struct affinity *affinity, const struct upstream *upstream)
{
    pthread_mutex_lock(&affinity->lock);
    struct pooled_connection *connection = unlist(affinity, upstream);
    pthread_mutex_unlock(&affinity->lock);
    return connection;
}

void affinity_put(struct affinity *affinity, struct pooled_connection *connection)
{
    struct pooled_connection *surplus = connection;
    pthread_mutex_lock(&affinity->lock);
    if (!affinity->has_ended) {
        surplus = unlist(affinity, connection->endpoint->upstream);
        list_append(&affinity->connections, &connection->in_upstream);
    }
    pthread_mutex_unlock(&affinity->lock);
    if (surplus)
        pooled_close(surplus);
}

void affinity_end(struct affinity *affinity)
{
    if (!affinity)
        return;
    struct list connections;
    pthread_mutex_lock(&affinity->lock);
    affinity->has_ended = true;
    list_take_all(&connections, &affinity->connections);
    pthread_mutex_unlock(&affinity->lock);
    LIST_FOR_EACH (link, &connections)
        pooled_close(connection_at(link));
    affinity_release(affinity);
}
