/* Tells the upstream who was authenticated, by whichever filter. */
#include "identity.h"

#include "filter.h"

bool name_is_credential(struct slice name)
{
    return slice_equal_nocase(name, SLICE("Cookie")) ||
           slice_equal_nocase(name, SLICE("Authorization"));
}

static struct service *service_of(const struct generation *generation,
                                  const struct route_settings *route)
{
    return generation->upstreams.items[route->upstream_index].service;
}

/* True the first time that `service` is given this. */
static bool is_new_to(struct generation *generation, struct service *service, const char *kind,
                      struct slice given)
{
    struct arena scratch = {0};
    const struct slice key = arena_printf(&scratch, "%p %.*s", (void *)service, SLICE_ARG(given));
    const bool is_new = !generation_find(generation, kind, key);
    if (is_new)
        generation_keep(generation, kind, key, service, NULL);
    arena_free(&scratch);
    return is_new;
}

void route_vouch_for(struct generation *generation, const struct route_settings *route,
                     struct slice name)
{
    if (!route->upstream || name.len == 0 || name_is_credential(name))
        return;
    struct service *service = service_of(generation, route);
    if (!is_new_to(generation, service, "vouched", name))
        return;
    struct field_name *field = ARENA_NEW(&generation->arena, struct field_name);
    *field = (struct field_name){name, service->vouched};
    service->vouched = field;
}

bool route_meets_list(struct generation *generation, const struct route_settings *route,
                      const void *items)
{
    struct digits digits;
    return route->upstream && is_new_to(generation, service_of(generation, route), "vouched list",
                                        slice_from_u64(&digits, (uintptr_t)items, 16));
}

struct slice request_credentials(const struct request *request, struct slice scheme)
{
    struct slice value = SLICE("");
    size_t count = 0;
    HEADERS_FOR_EACH (header, &request->headers) {
        if (slice_equal_nocase(header->name, SLICE("Authorization"))) {
            value = header->value;
            count++;
        }
    }
    const size_t space = slice_find(value, ' ');
    const bool is_wanted = count == 1 && slice_equal_nocase(slice_upto(value, space), scheme);
    return is_wanted ? slice_trim(slice_from(value, space)) : SLICE("");
}

void identity_set(struct request_context *context, struct slice name)
{
    context->is_named_by_auth = name.len > 0;
    if (name.len)
        context->identity = name;
}

static bool authenticates(const struct generation *generation, const struct route_settings *route)
{
    const struct config *config = generation->config;
    bool has_certified_clients = false;
    for (size_t i = 0; i < config->listen.count; i++)
        has_certified_clients |= config->listen.items[i].client_ca != NULL;
    return route->upstream && (route->auth || has_certified_clients);
}

static enum filter_result add_identity(struct exchange *exchange, struct filter_state state)
{
    (void)state;
    struct request_context *context = context_of(exchange);
    if (context->claims) {
        HEADERS_FOR_EACH (claim, context->claims) {
            headers_remove_named(&context->upstream_headers, claim->name);
            headers_append(&context->upstream_headers, &exchange->arena, *claim);
        }
    }
    if (context->identity.len == 0)
        return FILTER_PASS;
    const struct slice name = arena_copy(&exchange->arena, context->generation->identity_header);
    headers_remove_named(&context->upstream_headers, name); /* it may be among `copy_headers` */
    headers_add_named(&context->upstream_headers, &exchange->arena, name, context->identity);
    return FILTER_PASS;
}

const struct filter identity_filter = {.applies = authenticates, .on_request = add_identity};
