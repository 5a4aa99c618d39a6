/* `tls: auto`: which hosts a listener needs certificates for, and showing them.
 *
 * Any thread may read `hosts`, and what it points to, under `lock`. */
#include "linkd/server/managed.h"

#include "tls_internal.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct table hosts;

void managed_choose(struct table chosen)
{
    pthread_mutex_lock(&lock);
    table_free(&hosts);
    hosts = chosen;
    pthread_mutex_unlock(&lock);
}

void managed_update(struct managed_host *host, struct managed_host values)
{
    pthread_mutex_lock(&lock);
    *host = values;
    pthread_mutex_unlock(&lock);
}

struct slice managed_key_authorization(struct slice host, struct arena *arena)
{
    pthread_mutex_lock(&lock);
    const struct managed_host *found = table_get(&hosts, host);
    const struct slice copy = arena_copy(arena, slice_of(found ? found->key_authorization : NULL));
    pthread_mutex_unlock(&lock);
    return copy;
}

bool managed_show(struct slice host, bool is_challenge, SSL *ssl)
{
    pthread_mutex_lock(&lock);
    const struct managed_host *found = table_get(&hosts, host);
    const struct certificate *shown = !found         ? NULL
                                      : is_challenge ? found->alpn_certificate
                                                     : found->certificate;
    const bool is_shown = shown && certificate_use(shown, ssl);
    pthread_mutex_unlock(&lock);
    return is_shown;
}

static bool is_public_name(struct slice host)
{
    struct ip ip;
    return slice_has(host, '.') && !ip_parse(host_without_brackets(host), &ip);
}

static bool add_host(struct tls_context *context, const struct route_settings *route,
                     const char *host, struct error *error)
{
    const struct slice name = slice_of(host);
    if (table_get(&context->managed, name) || context_find_offer(context, name))
        return true;
    if (host[0] == '*') {
        error_set(
            error,
            "host: `tls: auto` cannot get a certificate for the wildcard %s, which only a DNS "
            "challenge can prove; list the hosts by name, or give a certificate from a file "
            "too, as in `tls: [auto, {cert: FILE, key: FILE}]`",
            host);
        return error_locate(error, route->position);
    }
    if (!is_public_name(name)) {
        struct error warning;
        error_set(&warning,
                  "host: %s gets no certificate from `tls: auto`, as it is no domain name", host);
        error_locate(&warning, route->position);
        log_warning("%s", warning.text);
        return true;
    }
    const struct slice copy = arena_copy(&context->arena, name);
    table_put(&context->managed, copy, (void *)copy.at);
    context->managed_hosts.items[context->managed_hosts.count++] = copy.at;
    return true;
}

bool managed_find_hosts(struct tls_context *context, const struct config *config,
                        const struct listener_settings *listener, struct error *error)
{
    size_t most = 0;
    for (size_t i = 0; i < config->routes.count; i++)
        most += config->routes.items[i].host.count;
    context->managed_hosts.items = ARENA_ARRAY(&context->arena, const char *, most);

    for (size_t i = 0; i < config->routes.count; i++) {
        const struct route_settings *route = &config->routes.items[i];
        const bool is_served = !route->listener || text_equal(route->listener, listener->name);
        for (size_t j = 0; is_served && j < route->host.count; j++)
            if (!add_host(context, route, route->host.items[j], error))
                return false;
    }
    if (context->managed_hosts.count > 0 || context->default_offer)
        return true;
    error_set(error, "tls: `auto` gets certificates for the routes' hosts, but no route on this "
                     "listener has a domain name as its `host`");
    return error_locate(error, listener->tls.items[0].position);
}

struct strings tls_context_managed_hosts(const struct tls_context *context)
{
    return context ? context->managed_hosts : (struct strings){0};
}
