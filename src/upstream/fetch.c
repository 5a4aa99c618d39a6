/* A fetch looks up its host, and tries each address until one takes a connection. */
#include "linkd/upstream/fetch.h"

#include "internal.h"
#include "lookup.h"

#include <stdlib.h>

struct fetch {
    struct arena arena;
    struct loop *loop;
    struct fetch_request request; /* but for its headers */
    const char *target;           /* NULL for the URL's own */
    struct curl_slist *headers;
    struct timer timer; /* for the timeout, and then to report from outside libcurl */
    nanos deadline;

    struct lookup *lookup;
    struct lookup_result addresses;
    size_t addresses_tried;
    uint16_t port;
    struct destination destination;
    struct driver *driver;
    struct outbound *connection;

    struct chain body;
    bool ignores_body, has_head, is_over;
    struct fetch_result result;
};

/* The first conclusion stands. */
static void conclude(struct fetch *fetch, const char *error)
{
    if (fetch->is_over)
        return;
    fetch->is_over = true;
    fetch->result.error = arena_strdup(&fetch->arena, error);
    timer_set(&fetch->timer, 0);
}

static void on_timer(struct timer *timer)
{
    struct fetch *fetch = CONTAINER_OF(timer, struct fetch, timer);
    conclude(fetch, "no answer in time");
    fetch->result.body = chain_take_text(&fetch->body, &fetch->arena);
    fetch->request.done(&fetch->result, fetch->request.context);
    fetch_cancel(fetch);
}

static bool on_sending(void *owner)
{
    const struct fetch *fetch = owner;
    return !fetch->is_over;
}

/* libcurl takes a head that is cut short for a whole response, so look for its empty line. */
static bool on_head_line(void *owner, struct slice line)
{
    struct fetch *fetch = owner;
    long status = 0;
    curl_easy_getinfo(fetch->connection->easy, CURLINFO_RESPONSE_CODE, &status);
    fetch->result.status = (unsigned)status;
    if (status >= 200 && (slice_equal(line, SLICE("\r\n")) || slice_equal(line, SLICE("\n"))))
        fetch->has_head = true;
    return true;
}

static size_t on_write(void *owner, struct slice bytes)
{
    struct fetch *fetch = owner;
    if (fetch->ignores_body)
        return bytes.len;
    if (fetch->body.len + bytes.len > fetch->request.max_body) {
        const size_t most = fetch->request.max_body;
        conclude(fetch, arena_printf(&fetch->arena, "the answer is over %zu bytes", most).at);
        return 0;
    }
    chain_append(&fetch->body, bytes);
    return bytes.len;
}

static void try_next_address(struct fetch *fetch);

static void on_done(void *owner, CURLcode code)
{
    struct fetch *fetch = owner;
    struct outbound *connection = fetch->connection;
    const bool goes_on =
        !connection->is_established && fetch->addresses_tried < fetch->addresses.count;
    if (!goes_on)
        conclude(fetch, !code && fetch->has_head ? NULL : outbound_explain(connection, code));
    outbound_close(connection);
    fetch->connection = NULL;
    if (goes_on)
        try_next_address(fetch);
}

static void send_request(struct fetch *fetch, nanos connect_by)
{
    static const struct outbound_ops ops = {
        .sending = on_sending, .head_line = on_head_line, .write = on_write, .done = on_done};
    fetch->connection = outbound_create(fetch->driver, &fetch->destination, connect_by);
    CURL *easy = fetch->connection->easy;
    curl_easy_setopt(easy, CURLOPT_REQUEST_TARGET, fetch->target);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, fetch->headers);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "linkd/" LINKD_VERSION);
    outbound_start(fetch->connection, &ops, fetch);
}

/* Each address gets its part of the time, so that a silent one leaves the others some. */
static void try_next_address(struct fetch *fetch)
{
    const nanos now = clock_now(), left = (nanos)(fetch->addresses.count - fetch->addresses_tried);
    const struct ip *ip = &fetch->addresses.ips[fetch->addresses_tried++];
    address_from_ip(ip, fetch->port, &fetch->destination.address);
    send_request(fetch, now + (fetch->deadline - now) / left);
}

static void on_addresses(const struct lookup_result *result, void *context)
{
    struct fetch *fetch = context;
    fetch->lookup = NULL;
    fetch->addresses = *result;
    if (result->error)
        conclude(fetch, arena_printf(&fetch->arena, "cannot resolve it: %s", result->error).at);
    else
        try_next_address(fetch);
}

static struct fetch *fetch_create(struct loop *loop, const struct fetch_request *request)
{
    struct fetch *fetch = xcalloc(1, sizeof *fetch);
    fetch->loop = loop;
    fetch->driver = driver_create(loop);
    fetch->request = *request;
    fetch->request.url = arena_strdup(&fetch->arena, request->url);
    for (size_t i = 0; i < request->headers.count; i++) {
        const struct name_value *header = &request->headers.items[i];
        const char *joint = header->value[0] ? ": " : ";"; /* libcurl's way to send an empty one */
        const struct slice line =
            arena_printf(&fetch->arena, "%s%s%s", header->name, joint, header->value);
        fetch->headers = curl_slist_append(fetch->headers, line.at);
        ASSERT(fetch->headers);
    }
    fetch->deadline = clock_now() + request->timeout;
    timer_init(&fetch->timer, loop, "a fetch's result", on_timer);
    timer_set(&fetch->timer, fetch->deadline);
    return fetch;
}

/* Empty if the URL is not valid. */
static struct slice url_part(struct fetch *fetch, CURLUPart which)
{
    CURLU *url = curl_url();
    char *text = NULL;
    if (curl_url_set(url, CURLUPART_URL, fetch->request.url, 0) == CURLUE_OK)
        curl_url_get(url, which, &text, CURLU_DEFAULT_PORT);
    const struct slice part = arena_copy(&fetch->arena, slice_of(text));
    curl_free(text);
    curl_url_cleanup(url);
    return part;
}

static bool find_destination(struct fetch *fetch, struct error *error)
{
    const struct slice scheme = url_part(fetch, CURLUPART_SCHEME);
    const bool is_tls = slice_equal(scheme, SLICE("https"));
    uint64_t port;
    if (!(is_tls || slice_equal(scheme, SLICE("http"))) ||
        !slice_to_u64(url_part(fetch, CURLUPART_PORT), &port))
        return error_set(error, "it is not an http or https URL");
    fetch->port = (uint16_t)port;
    fetch->destination.url = fetch->request.url;
    fetch->destination.trust = is_tls ? trust_load(NULL, error) : NULL;
    if (is_tls && !fetch->destination.trust)
        return false;

    struct slice host = url_part(fetch, CURLUPART_HOST);
    if (slice_starts_with(host, SLICE("[")))
        host = arena_copy(&fetch->arena, (struct slice){host.at + 1, host.len - 2});
    fetch->lookup = lookup_start(fetch->loop, host.at, on_addresses, fetch);
    return true;
}

struct fetch *fetch_start(struct loop *control, const struct fetch_request *request)
{
    struct fetch *fetch = fetch_create(control, request);
    struct error error;
    if (!find_destination(fetch, &error))
        conclude(fetch, error.text);
    return fetch;
}

struct fetch *fetch_status(struct loop *control, const struct fetch_request *request,
                           const struct destination *destination)
{
    struct fetch *fetch = fetch_create(control, request);
    fetch->target = fetch->request.url;
    fetch->ignores_body = true;
    fetch->destination = *destination;
    trust_retain(destination->trust);
    send_request(fetch, NEVER);
    return fetch;
}

void fetch_cancel(struct fetch *fetch)
{
    lookup_cancel(fetch->lookup);
    if (fetch->connection)
        outbound_close(fetch->connection);
    driver_destroy(fetch->driver);
    trust_release(fetch->destination.trust);
    timer_cancel(&fetch->timer);
    curl_slist_free_all(fetch->headers);
    chain_clear(&fetch->body);
    arena_free(&fetch->arena);
    free(fetch);
}
