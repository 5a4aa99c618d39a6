#include "front.h"

#include <stdio.h>
#include <stdlib.h>

struct client_loop {
    struct front *front;
    struct loop *loop;
    struct server *server;
    struct mail drained;
};

static void on_drained(struct mail *mail, unsigned bits)
{
    (void)bits;
    struct front *front = CONTAINER_OF(mail, struct client_loop, drained)->front;
    if (--front->draining == 0)
        front->drained(front);
}

bool front_start(struct front *front, unsigned count, struct gateway *gateway, struct error *error)
{
    front->group = server_group_create(count);
    front->loops = xcalloc(count, sizeof *front->loops);
    while (front->count < count) {
        char name[32];
        snprintf(name, sizeof name, "loop-%zu", front->count + 1);
        struct loop *loop = loop_create(name);
        if (!loop)
            return error_set(error, "cannot create %s: too many open files", name);
        front->loops[front->count++] = (struct client_loop){
            .front = front,
            .loop = loop,
            .server = server_create(front->group, loop, &gateway_handler,
                                    gateway_add_loop(gateway, loop)),
            .drained = {.name = "ending the drain", .deliver = on_drained},
        };
    }
    for (; front->running < count; front->running++) {
        struct loop *loop = front->loops[front->running].loop;
        if (!loop_spawn(loop))
            return error_set(error, "cannot start a thread for %s", loop_name(loop));
    }
    return true;
}

static void call_each(struct front *front, void (*function)(void *client_loop))
{
    for (size_t i = 0; i < front->running; i++)
        loop_call(front->loops[i].loop, function, &front->loops[i]);
}

static void set_limits(void *argument)
{
    const struct client_loop *client = argument;
    server_set_limits(client->server, client->front->plan);
}

static void listen_as_planned(void *argument)
{
    const struct client_loop *client = argument;
    server_listen(client->server, client->front->plan);
}

/* An inherited socket for both IP versions may stand for two listeners. The first one has it. */
static bool is_planned(const struct server_plan *plan, int fd)
{
    for (size_t i = 0; i < plan->listener_count; i++)
        if (plan->listeners[i].fd == fd)
            return true;
    return false;
}

void front_configure(struct front *front, const struct config *config,
                     const struct listeners *listeners)
{
    struct listener_plan *plans = xcalloc(listeners->count + 1, sizeof *plans);
    struct server_plan plan = {
        .listeners = plans,
        .limits = config->limits,
        .max_connections = config->max_connections,
        .trusted_proxies = config->trusted_proxies.items,
        .trusted_proxy_count = config->trusted_proxies.count,
        .trusts_unix_peers = config->trust_unix_peers,
    };
    for (size_t i = 0; i < listeners->count; i++)
        if (!is_planned(&plan, listeners->items[i].plan.fd))
            plans[plan.listener_count++] = listeners->items[i].plan;
    front->plan = &plan;
    call_each(front, set_limits);
    call_each(front, listen_as_planned);
    front->plan = NULL;
    free(plans);
}

static void stop_accepting(void *argument)
{
    const struct client_loop *client = argument;
    server_stop_accepting(client->server);
}

static void drain_server(void *argument)
{
    struct client_loop *client = argument;
    server_drain(client->server, client->front->grace, client->front->control, &client->drained);
}

void front_drain(struct front *front, nanos grace, struct loop *control,
                 void (*drained)(struct front *))
{
    front->grace = grace;
    front->control = control;
    front->drained = drained;
    front->draining = front->running;
    call_each(front, stop_accepting);
    call_each(front, drain_server);
}

static void abandon_server(void *argument)
{
    const struct client_loop *client = argument;
    server_abandon(client->server);
}

void front_abandon(struct front *front)
{
    call_each(front, abandon_server);
}

void front_stop(struct front *front)
{
    for (size_t i = 0; i < front->running; i++)
        loop_stop(front->loops[i].loop);
    while (front->running > 0)
        loop_join(front->loops[--front->running].loop);
}

void front_free(struct front *front)
{
    for (size_t i = 0; i < front->count; i++) {
        server_destroy(front->loops[i].server);
        loop_destroy(front->loops[i].loop);
    }
    free(front->loops);
    if (front->group)
        server_group_destroy(front->group);
}

void front_stats(const struct front *front, struct client_stats *clients,
                 struct block_stats *memory)
{
    for (size_t i = 0; i < front->count; i++)
        server_stats(front->loops[i].server, clients, memory);
}

bool front_owns_name(const struct front *front, const char *name)
{
    for (size_t i = 0; i < front->count; i++)
        if (loop_name(front->loops[i].loop) == name)
            return true;
    return false;
}
