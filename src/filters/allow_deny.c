/* A route's `allow` and `deny`, by the client address that linkd believes. */
#include "filter.h"
#include "lines.h"

#include "linkd/base/network_set.h"
#include "linkd/base/utf8.h"

#include <stdlib.h>

/* One file, or all that one list names outright. */
struct clients {
    struct network_set *networks;
    bool has_unix;
};

/* One `allow` or `deny`. */
struct client_list {
    ARRAY_OF(const struct clients *) parts;
};

struct rule {
    const struct client_list *list;
    bool allows;
};

struct rules {
    ARRAY_OF(struct rule) all;
};

struct gathering {
    ARRAY_OF(struct network) networks;
    size_t capacity;
    bool has_unix;
};

static bool gather(struct gathering *gathering, struct slice word)
{
    struct network network;
    if (slice_equal_nocase(word, SLICE("unix")))
        return gathering->has_unix = true;
    if (!network_parse(word, &network))
        return false;
    gathering->networks.items = xgrow(gathering->networks.items, gathering->networks.count,
                                      &gathering->capacity, sizeof network);
    gathering->networks.items[gathering->networks.count++] = network;
    return true;
}

static struct slice take_word(struct slice *rest)
{
    size_t len = 0;
    while (len < rest->len && !strchr(" \t,", rest->at[len]))
        len++;
    const struct slice word = slice_upto(*rest, len);
    *rest = slice_trim(slice_from(*rest, len + 1));
    return word;
}

/* Published lists start their comments with # or a semicolon. */
static bool gather_line(void *gathering, struct slice line, unsigned number, struct error *error)
{
    (void)number;
    line = slice_before(line, '#');
    struct slice comment = slice_trim(slice_from(line, slice_find(line, ';') + 1));
    line = slice_before(line, ';');
    struct network network;
    if (line.len && network_parse(take_word(&comment), &network))
        return error_set(error, "a semicolon starts a comment, which would hide the network after "
                                "it; give each network a line");

    while (line.len) {
        const struct slice word = take_word(&line);
        if (word.len && !gather(gathering, word))
            return error_set(error,
                             "\"%.*s\" is not a network; expected an IP address or a network such "
                             "as 10.0.0.0/8, and then perhaps a # and a comment",
                             SLICE_ARG(utf8_is_valid(word) ? slice_upto(word, 200) : SLICE("?")));
    }
    return true;
}

static void destroy_clients(void *object)
{
    network_set_destroy(((struct clients *)object)->networks);
}

static struct clients *keep_clients(struct generation *generation, const char *kind,
                                    struct slice key, struct gathering *gathered)
{
    struct network none;
    struct clients *clients = ARENA_NEW(&generation->arena, struct clients);
    clients->networks = network_set_create(
        gathered->networks.count ? gathered->networks.items : &none, gathered->networks.count);
    clients->has_unix = gathered->has_unix;
    generation_keep(generation, kind, key, clients, destroy_clients);
    free(gathered->networks.items);
    return clients;
}

static const struct clients *load_file(struct generation *generation, const char *key,
                                       const char *file, struct error *error)
{
    const struct clients *clients = generation_find(generation, "network file", slice_of(file));
    if (clients)
        return clients;
    struct gathering gathering = {0};
    struct arena text = {0};
    const bool is_valid = lines_read(key, file, &text, gather_line, &gathering, error);
    arena_free(&text);
    if (is_valid && gathering.networks.count == 0 && !gathering.has_unix)
        log_warning("%s: %s lists no network", key, file);
    clients = keep_clients(generation, "network file", slice_of(file), &gathering);
    return is_valid ? clients : NULL;
}

/* The routes of a group, and the aliases of one list, have the very same `texts`. */
static const struct client_list *load_list(struct generation *generation, const char *key,
                                           const struct strings *texts, struct error *error)
{
    const struct slice identity = {(const char *)texts, sizeof *texts};
    struct client_list *list = generation_find(generation, "client list", identity);
    if (list)
        return list;

    struct gathering named = {0};
    size_t files = 0;
    for (size_t i = 0; i < texts->count; i++)
        files += !gather(&named, slice_of(texts->items[i]));
    list = ARENA_NEW(&generation->arena, struct client_list);
    list->parts.items = ARENA_ARRAY(&generation->arena, const struct clients *, files + 1);
    list->parts.items[list->parts.count++] = keep_clients(generation, "networks", identity, &named);

    for (size_t i = 0; i < texts->count; i++) {
        if (!names_a_file(texts->items[i]))
            continue;
        const struct clients *clients = load_file(generation, key, texts->items[i], error);
        if (!clients)
            return NULL;
        list->parts.items[list->parts.count++] = clients;
    }
    generation_keep(generation, "client list", identity, list, NULL);
    return list;
}

static size_t count_rules(const struct route_settings *route)
{
    size_t count = 0;
    for (const struct access_rules *access = &route->access; access; access = access->outer)
        count += (access->allow.count > 0) + (access->deny.count > 0);
    return count;
}

static bool has_rules(const struct generation *generation, const struct route_settings *route)
{
    (void)generation;
    return count_rules(route) > 0;
}

static bool add_rule(struct generation *generation, struct rules *rules, bool allows,
                     const struct strings *texts, struct error *error)
{
    if (texts->count == 0)
        return true;
    const struct client_list *list = load_list(generation, allows ? "allow" : "deny", texts, error);
    rules->all.items[rules->all.count++] = (struct rule){list, allows};
    return list != NULL;
}

static void *compile(struct generation *generation, const struct route_settings *route,
                     struct error *error)
{
    struct rules *rules = ARENA_NEW(&generation->arena, struct rules);
    rules->all.items = ARENA_ARRAY(&generation->arena, struct rule, count_rules(route));
    for (const struct access_rules *access = &route->access; access; access = access->outer)
        if (!add_rule(generation, rules, true, &access->allow, error) ||
            !add_rule(generation, rules, false, &access->deny, error))
            return NULL;
    return rules;
}

static bool is_listed(const struct client_list *list, const struct request_context *context)
{
    for (size_t i = 0; i < list->parts.count; i++) {
        const struct clients *part = list->parts.items[i];
        if (context->has_client_ip ? network_set_has(part->networks, &context->client_ip)
                                   : part->has_unix)
            return true;
    }
    return false;
}

static enum filter_result check_client(struct exchange *exchange, struct filter_state state)
{
    const struct rules *rules = state.route;
    for (size_t i = 0; i < rules->all.count; i++) {
        const struct rule *rule = &rules->all.items[i];
        if (is_listed(rule->list, context_of(exchange)) != rule->allows) {
            exchange_fail(exchange, REASON_FORBIDDEN);
            return FILTER_STOP;
        }
    }
    return FILTER_PASS;
}

const struct filter allow_deny_filter = {
    .applies = has_rules,
    .compile = compile,
    .on_request = check_client,
    .is_guard = true,
};
