/* A union-find over the upstreams, which are joined by their servers' addresses, and by a
 * `split`, whose arms serve the same paths. */
#include "linkd/router/services.h"

static size_t root_of(size_t *parents, size_t index)
{
    while (parents[index] != index) {
        parents[index] = parents[parents[index]];
        index = parents[index];
    }
    return index;
}

/* A server that listens on every address has all of this machine's names. */
static bool is_this_machine(struct slice host)
{
    struct ip ip;
    return slice_equal(host, SLICE("localhost")) || slice_equal(host, SLICE("::")) ||
           slice_equal(host, SLICE("0.0.0.0")) || (ip_parse(host, &ip) && ip_is_loopback(&ip));
}

static struct slice address_of(const struct server_settings *server, struct arena *scratch)
{
    if (!server->host)
        return slice_of(server->url);
    struct slice host = slice_of(server->host);
    host.len -= host.at[host.len - 1] == '.';
    if (is_this_machine(host))
        host = SLICE("localhost");
    return arena_printf(scratch, "%.*s %u", SLICE_ARG(host), server->port);
}

static void join_arms(const struct route_settings *route, size_t *parents)
{
    for (size_t i = 0; i < route->split.count; i++)
        parents[root_of(parents, route->arms->items[i].upstream_index)] =
            root_of(parents, route->upstream_index);
}

const size_t *services_find(const struct config *config, struct arena *arena)
{
    size_t *parents = ARENA_ARRAY(arena, size_t, config->upstreams.count);
    struct arena scratch = {0};
    struct table last_user = {0}; /* of each address, as its place in `parents` */
    for (size_t i = 0; i < config->upstreams.count; i++) {
        const struct upstream_settings *upstream = &config->upstreams.items[i];
        parents[i] = i;
        for (size_t s = 0; s < upstream->servers.count; s++) {
            const struct slice address = address_of(&upstream->servers.items[s], &scratch);
            const size_t *other = table_get(&last_user, address);
            if (other)
                parents[root_of(parents, (size_t)(other - parents))] = i;
            table_put(&last_user, address, &parents[i]);
        }
    }
    for (size_t i = 0; i < config->routes.count; i++)
        join_arms(&config->routes.items[i], parents);
    for (size_t i = 0; i < config->upstreams.count; i++)
        parents[i] = root_of(parents, i);
    table_free(&last_user);
    arena_free(&scratch);
    return parents;
}
