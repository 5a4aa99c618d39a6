/* Servers from Consul: blocking queries on the instances of a service that pass their checks. */
#include "lookup.h"

#include "linkd/base/json.h"
#include "linkd/upstream/download.h"

#include <inttypes.h>
#include <jansson.h>

#define PACE (200 * MILLISECOND) /* the least time between queries, however fast things change */
#define LONGEST_WAIT (5 * MINUTE)
#define PATIENCE (5 * SECOND)
#define MAX_RESPONSE (128 * MIB)

struct consul {
    struct discovery discovery;
    struct download *download;
    struct lookup *lookup;
    uint64_t index; /* of the last response; with 0, a query does not block */
    bool has_restarted;
    nanos doubts_until;
};

/* Reading a response, on a lookup's thread */

/* 0 if it has none that is valid: Consul registers any number, or none. */
static uint16_t port_of(const json_t *service)
{
    const json_int_t port = json_integer_value(json_object_get(service, "Port"));
    return port > 0 && port <= UINT16_MAX ? (uint16_t)port : 0;
}

/* False if it is no instance. One that cannot be reached must not hide the others. */
static bool read_instance(const json_t *instance, struct lookup_result *result)
{
    const json_t *service = json_object_get(instance, "Service");
    if (!json_is_object(service))
        return false;
    const json_t *weight = json_object_get(json_object_get(service, "Weights"), "Passing");
    const bool has_own_address = json_string_length(json_object_get(service, "Address")) > 0;
    const char *host =
        json_text(has_own_address ? service : json_object_get(instance, "Node"), "Address");
    if (!host) {
        lookup_leave_out(result, "a server has no valid address");
        return true;
    }

    struct finding finding = {
        .at.port = port_of(service),
        .weight = (uint16_t)MIN(MAX(json_integer_value(weight), 1), MAX_FOUND_WEIGHT),
    };
    if (ip_parse(host_without_brackets(slice_of(host)), &finding.at.ip)) {
        lookup_add(result, finding);
    } else {
        finding.name = host;
        lookup_host(result, finding);
    }
    return true;
}

/* Takes `mark` off the front, with the white space around it. `text` ends with a NUL. */
static bool take(struct slice *text, char mark)
{
    static const char space[] = " \t\r\n";
    const size_t at = strspn(text->at, space);
    if (text->at[at] != mark)
        return false;
    *text = slice_from(*text, at + 1 + strspn(text->at + at + 1, space));
    return true;
}

/* One instance at a time, since a tree of thousands would take ten times the memory of its text. */
static bool read_array(struct slice text, struct lookup_result *result)
{
    /* A check's output is whatever the service sent it, which may be binary. */
    const size_t flags = JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL;
    if (!take(&text, '['))
        return false;
    for (bool is_first = true; !take(&text, ']'); is_first = false) {
        if (!is_first && !take(&text, ','))
            return false;
        json_error_t end;
        json_t *instance = json_loadb(text.at, text.len, flags, &end);
        const bool is_valid = read_instance(instance, result);
        json_decref(instance);
        if (!is_valid)
            return false;
        text = slice_from(text, (size_t)end.position);
    }
    return text.len == 0;
}

static void read_instances(struct slice answer, struct lookup_result *result)
{
    if (!read_array(answer, result))
        lookup_fail(result, "Consul's answer is not a list of instances");
}

/* Asking */

static void start_over(struct consul *consul)
{
    consul->index = 0;
    consul->has_restarted = true;
}

/* A Consul that has just started knows no instance, or has yet to check any. */
static bool is_doubtful(struct consul *consul, const struct lookup_result *result)
{
    if (consul->has_restarted && consul->discovery.has_found)
        consul->doubts_until = loop_now() + consul->discovery.search.interval;
    consul->has_restarted = false;
    return result->outcome == LOOKUP_WHOLE && result->findings.count == 0 &&
           loop_now() < consul->doubts_until;
}

static void on_instances(const struct lookup_result *result, void *context)
{
    struct consul *consul = context;
    consul->lookup = NULL;
    if (is_doubtful(consul, result)) {
        discovery_is_in_trouble(&consul->discovery, "Consul has come back with no instance");
    } else if (!lookup_report(result, &consul->discovery)) {
        consul->index = 0;
        return;
    }
    discovery_ask_again(&consul->discovery, PACE);
}

static bool read_index(const struct download_result *result, uint64_t *index, struct error *error)
{
    if (result->error)
        return error_set(error, "%s", result->error);
    if (result->status != 200)
        return error_set(error, "Consul answered %u", result->status);
    const struct header *header = headers_find_named(&result->headers, SLICE("X-Consul-Index"));
    return (header && slice_to_u64(header->value, index)) ||
           error_set(error, "the answer has no X-Consul-Index");
}

static void on_response(const struct download_result *result, void *context)
{
    struct consul *consul = context;
    consul->download = NULL;
    uint64_t index = 0;
    struct error error;
    if (!read_index(result, &index, &error)) {
        start_over(consul);
        discovery_fail(&consul->discovery, error.text);
        return;
    }
    index = MAX(index, 1);
    if (index < consul->index)
        start_over(consul);
    else
        consul->index = index;
    consul->lookup =
        lookup_start(consul->discovery.loop, read_instances, result->body, on_instances, consul);
}

/* With `stale`, any of Consul's servers may answer, even while they have no leader. Consul adds up
 * to a sixteenth to `wait`. */
static void ask(struct discovery *discovery)
{
    struct consul *consul = CONTAINER_OF(discovery, struct consul, discovery);
    const struct search *search = &discovery->search;
    const nanos wait = MIN(search->interval, LONGEST_WAIT);
    struct name_value token = {"X-Consul-Token", search->registry.token};
    struct arena arena = {0};
    const struct download_request request = {
        .url = arena_printf(&arena,
                            "%s/v1/health/service/%s?passing=true&stale&index=%" PRIu64
                            "&wait=%" PRId64 "ms",
                            search->registry.url, search->server.service, consul->index,
                            wait / MILLISECOND)
                   .at,
        .headers = {&token, token.value && *token.value},
        .ca_file = search->registry.ca_file,
        .timeout = PATIENCE + (consul->index ? wait + wait / 16 : 0),
        .max_body = MAX_RESPONSE,
        .done = on_response,
        .context = consul,
    };
    consul->download = download_start(discovery->loop, &request);
    arena_free(&arena);
}

static void stop(struct discovery *discovery)
{
    struct consul *consul = CONTAINER_OF(discovery, struct consul, discovery);
    if (consul->download)
        download_cancel(consul->download);
    lookup_cancel(consul->lookup);
}

const struct source consul_source = {.size = sizeof(struct consul), .ask = ask, .stop = stop};
