#include "frontend.h"

#include <stdio.h>
#include <stdlib.h>

struct client_loop {
    struct frontend *frontend;
    struct loop *loop;
    struct server *server;
    struct mail drained;
};

static void on_drained(struct mail *mail, unsigned bits)
{
    (void)bits;
    struct frontend *frontend = CONTAINER_OF(mail, struct client_loop, drained)->frontend;
    if (--frontend->draining == 0)
        frontend->drained(frontend);
}

bool frontend_start(struct frontend *frontend, unsigned count, struct gateway *gateway,
                    struct error *error)
{
    frontend->group = server_group_create(count);
    frontend->loops = xcalloc(count, sizeof *frontend->loops);
    while (frontend->count < count) {
        char name[32];
        snprintf(name, sizeof name, "loop-%zu", frontend->count + 1);
        struct loop *loop = loop_create(name);
        if (!loop)
            return error_set(error, "cannot create %s: too many open files", name);
        frontend->loops[frontend->count++] = (struct client_loop){
            .frontend = frontend,
            .loop = loop,
            .server = server_create(frontend->group, loop, &gateway_handler,
                                    gateway_add_loop(gateway, loop)),
            .drained = {.name = "ending the drain", .deliver = on_drained},
        };
    }
    for (; frontend->running < count; frontend->running++) {
        struct loop *loop = frontend->loops[frontend->running].loop;
        if (!loop_spawn(loop))
            return error_set(error, "cannot start a thread for %s", loop_name(loop));
    }
    return true;
}

static void call_each(struct frontend *frontend, void (*function)(void *client_loop))
{
    for (size_t i = 0; i < frontend->running; i++)
        loop_call(frontend->loops[i].loop, function, &frontend->loops[i]);
}

static void set_limits(void *argument)
{
    const struct client_loop *client = argument;
    server_set_limits(client->server, client->frontend->plan);
}

static void listen_as_planned(void *argument)
{
    const struct client_loop *client = argument;
    server_listen(client->server, client->frontend->plan);
}

/* An inherited socket for both IP versions may stand for two listeners. The first one has it. */
static bool is_planned(const struct server_plan *plan, int fd)
{
    for (size_t i = 0; i < plan->listener_count; i++)
        if (plan->listeners[i].fd == fd)
            return true;
    return false;
}

void frontend_configure(struct frontend *frontend, const struct config *config,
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
    frontend->plan = &plan;
    call_each(frontend, set_limits);
    call_each(frontend, listen_as_planned);
    frontend->plan = NULL;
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
    server_drain(client->server, client->frontend->grace, client->frontend->control,
                 &client->drained);
}

void frontend_drain(struct frontend *frontend, nanos grace, struct loop *control,
                    void (*drained)(struct frontend *))
{
    frontend->grace = grace;
    frontend->control = control;
    frontend->drained = drained;
    frontend->draining = frontend->running;
    call_each(frontend, stop_accepting);
    call_each(frontend, drain_server);
}

static void abandon_server(void *argument)
{
    const struct client_loop *client = argument;
    server_abandon(client->server);
}

void frontend_abandon(struct frontend *frontend)
{
    call_each(frontend, abandon_server);
}

void frontend_stop(struct frontend *frontend)
{
    for (size_t i = 0; i < frontend->running; i++)
        loop_stop(frontend->loops[i].loop);
    while (frontend->running > 0)
        loop_join(frontend->loops[--frontend->running].loop);
}

void frontend_free(struct frontend *frontend)
{
    for (size_t i = 0; i < frontend->count; i++) {
        server_destroy(frontend->loops[i].server);
        loop_destroy(frontend->loops[i].loop);
    }
    free(frontend->loops);
    if (frontend->group)
        server_group_destroy(frontend->group);
}

void frontend_stats(const struct frontend *frontend, struct client_stats *clients,
                    struct block_stats *memory)
{
    for (size_t i = 0; i < frontend->count; i++)
        server_stats(frontend->loops[i].server, clients, memory);
}

bool frontend_owns_name(const struct frontend *frontend, const char *name)
{
    for (size_t i = 0; i < frontend->count; i++)
        if (loop_name(frontend->loops[i].loop) == name)
            return true;
    return false;
}
