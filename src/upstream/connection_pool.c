#include "connection_pool.h"

#include "pinning.h"

#define RECENT SECOND /* the least patient of the common servers waits for two */

/* Some servers do send the body after HEAD, 204 or 304, and it must not be taken for the next
 * request's response. This outlasts the delay that Nagle's algorithm can give it. */
#define STRAY_BODY_WAIT (100 * MILLISECOND)

#define STRAY_MEMORY MINUTE

/* Responses come in batches, and the next requests just after. Closing what is over
 * `max_idle_connections` at once would have a busy loop open it all again. */
#define SURPLUS_GRACE (250 * MILLISECOND)

void pooled_init(struct pooled_connection *connection, const struct pooled_ops *ops,
                 const struct attempt *attempt)
{
    *connection = (struct pooled_connection){
        .ops = ops,
        .endpoint = attempt->endpoint,
        .opened_at = loop_now(),
    };
    endpoint_retain(connection->endpoint);
}

void pooled_begin_use(struct pooled_connection *connection, struct attempt *attempt)
{
    attempt->is_connected = true;
    attempt->is_reused = connection->is_counted;
    if (!attempt->local)
        return;
    if (connection->is_counted) {
        OWNER_ADD(&attempt->local->upstream->reused, 1);
        return;
    }
    connection->is_counted = true;
    connection->endpoint->upstream->opened++;
    connection->endpoint->upstream->open++;
}

void pooled_note_closing(const struct pooled_connection *connection)
{
    const nanos now = loop_now();
    if (connection->idle_since && now - connection->idle_since < RECENT)
        connection->endpoint->suspect_until = now;
}

void pooled_note_stray_bytes(const struct pooled_connection *connection)
{
    connection->endpoint->strays_until = loop_now() + STRAY_MEMORY;
}

static void leave_idle_lists(struct pooled_connection *connection)
{
    if (!connection->idle_at)
        return;
    connection->idle_at->upstream->idle_count--;
    connection->idle_at = NULL;
    link_remove(&connection->in_endpoint);
    link_remove(&connection->in_upstream);
}

void pooled_close(struct pooled_connection *connection)
{
    struct endpoint *endpoint = connection->endpoint;
    leave_idle_lists(connection);
    timer_cancel(&connection->expiry);
    endpoint->upstream->open -= connection->is_counted;
    connection->ops->close(connection);
    endpoint_release(endpoint);
}

/* Taking */

static nanos expiry_of(const struct pooled_connection *connection,
                       const struct upstream_policy *policy)
{
    return MIN(connection->idle_since + policy->max_idle_time,
               connection->opened_at + policy->max_lifetime);
}

static bool suits(const struct pooled_connection *connection, const struct attempt *attempt)
{
    const nanos now = loop_now();
    if (attempt->reuse == REUSE_NONE || now >= expiry_of(connection, attempt->policy))
        return false;
    return attempt->reuse == REUSE_ANY ||
           (now - connection->idle_since < RECENT &&
            connection->opened_at > connection->endpoint->suspect_until);
}

static struct pooled_connection *last_used(const struct attempt *attempt,
                                           const struct pooled_ops *kind)
{
    LIST_FOR_EACH (link, &attempt->local->idle) {
        struct pooled_connection *idle = CONTAINER_OF(link, struct pooled_connection, in_endpoint);
        if (idle->ops != kind)
            continue;
        const bool is_resting =
            idle->may_get_stray_body && loop_now() - idle->idle_since < STRAY_BODY_WAIT;
        return is_resting ? NULL : idle;
    }
    return NULL;
}

/* One that will not do is closed, since a new one takes its place. */
struct pooled_connection *connection_pool_take(struct attempt *attempt,
                                               const struct pooled_ops *kind)
{
    struct pooled_connection *pinned = attempt->pinned;
    attempt->pinned = NULL;
    struct pooled_connection *idle = pinned || !attempt->local ? pinned : last_used(attempt, kind);
    if (!idle)
        return NULL;

    if (pinned || suits(idle, attempt)) {
        if (idle->ops->is_clean(idle)) {
            leave_idle_lists(idle);
            timer_set(&idle->expiry, NEVER);
            return idle;
        }
        pooled_note_closing(idle);
    }
    pooled_close(idle);
    return NULL;
}

/* Keeping */

static struct pooled_connection *longest_idle(const struct local_upstream *upstream)
{
    return CONTAINER_OF(list_first(&upstream->idle), struct pooled_connection, in_upstream);
}

static void trim(struct timer *timer)
{
    struct local_upstream *upstream = CONTAINER_OF(timer, struct local_upstream, trim_timer);
    while (upstream->idle_count > upstream->policy.max_idle_connections) {
        const nanos due = longest_idle(upstream)->idle_since + SURPLUS_GRACE;
        if (due > loop_now()) {
            timer_set(timer, due);
            return;
        }
        pooled_close(longest_idle(upstream));
    }
}

static void expire(struct timer *timer)
{
    pooled_close(CONTAINER_OF(timer, struct pooled_connection, expiry));
}

static void keep(struct local_endpoint *endpoint, struct pooled_connection *connection)
{
    struct local_upstream *upstream = endpoint->upstream;
    connection->idle_at = endpoint;
    connection->may_get_stray_body |= loop_now() < connection->endpoint->strays_until;
    if (connection->may_get_stray_body)
        list_append(&endpoint->idle, &connection->in_endpoint);
    else
        list_prepend(&endpoint->idle, &connection->in_endpoint);
    list_append(&upstream->idle, &connection->in_upstream);
    if (++upstream->idle_count > upstream->policy.max_idle_connections)
        timer_set(&upstream->trim_timer, longest_idle(upstream)->idle_since + SURPLUS_GRACE);

    if (!connection->expiry.loop)
        timer_init(&connection->expiry, upstream->loop, "closing an idle connection", expire);
    timer_set(&connection->expiry, expiry_of(connection, &upstream->policy));
}

void connection_pool_put(const struct attempt *attempt, struct pooled_connection *connection)
{
    const struct upstream_policy *policy = attempt->policy;
    connection->idle_since = loop_now();
    if (attempt->affinity) {
        timer_cancel(&connection->expiry);
        affinity_put(attempt->affinity, connection);
    } else if (attempt->local && !attempt->local->is_gone && policy->max_idle_connections > 0 &&
               connection->idle_since < expiry_of(connection, policy)) {
        keep(attempt->local, connection);
    } else {
        pooled_close(connection);
    }
}

void connection_pool_init(struct local_upstream *upstream)
{
    list_init(&upstream->idle);
    timer_init(&upstream->trim_timer, upstream->loop, "closing idle connections", trim);
}

void connection_pool_clear(struct local_endpoint *endpoint)
{
    LIST_FOR_EACH (link, &endpoint->idle)
        pooled_close(CONTAINER_OF(link, struct pooled_connection, in_endpoint));
}

void connection_pool_shrink(struct local_upstream *upstream)
{
    if (upstream->idle_count > 0)
        pooled_close(longest_idle(upstream));
}
