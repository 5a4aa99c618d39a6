/* A download looks up its host, and tries each address until one takes a connection. */
#include "linkd/upstream/download.h"

#include "lookup.h"
#include "outbound.h"

#include "linkd/base/chain.h"

#include <stdlib.h>

struct download {
    struct arena arena;
    struct loop *loop;
    struct download_request request; /* but for its headers */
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
    bool has_head, is_over;
    struct download_result result;
};

/* The first conclusion stands. */
static void conclude(struct download *download, const char *error)
{
    if (download->is_over)
        return;
    download->is_over = true;
    download->result.error = arena_strdup(&download->arena, error);
    timer_set(&download->timer, 0);
}

static void on_timer(struct timer *timer)
{
    struct download *download = CONTAINER_OF(timer, struct download, timer);
    conclude(download, "no answer in time");
    download->result.body = chain_take_text(&download->body, &download->arena);
    download->request.done(&download->result, download->request.context);
    download_cancel(download);
}

static bool on_sending(void *owner)
{
    const struct download *download = owner;
    return !download->is_over;
}

/* libcurl takes a head that is cut short for a whole response, so look for its empty line. */
static bool on_head_line(void *owner, struct slice line)
{
    struct download *download = owner;
    long status = 0;
    curl_easy_getinfo(download->connection->easy, CURLINFO_RESPONSE_CODE, &status);
    download->result.status = (unsigned)status;
    if (status >= 200 && (slice_equal(line, SLICE("\r\n")) || slice_equal(line, SLICE("\n"))))
        download->has_head = true;
    return true;
}

static size_t on_write(void *owner, struct slice bytes)
{
    struct download *download = owner;
    if (download->body.len + bytes.len > download->request.max_body) {
        const size_t most = download->request.max_body;
        conclude(download, arena_printf(&download->arena, "the answer is over %zu bytes", most).at);
        return 0;
    }
    chain_append(&download->body, bytes);
    return bytes.len;
}

static void try_next_address(struct download *download);

static void on_done(void *owner, CURLcode code)
{
    struct download *download = owner;
    struct outbound *connection = download->connection;
    const bool goes_on =
        !connection->is_established && download->addresses_tried < download->addresses.count;
    if (!goes_on)
        conclude(download, !code && download->has_head ? NULL : outbound_explain(connection, code));
    outbound_close(connection);
    download->connection = NULL;
    if (goes_on)
        try_next_address(download);
}

static void send_request(struct download *download, nanos connect_by)
{
    static const struct outbound_ops ops = {
        .sending = on_sending, .head_line = on_head_line, .write = on_write, .done = on_done};
    download->connection = outbound_create(download->driver, &download->destination, connect_by);
    CURL *easy = download->connection->easy;
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, download->headers);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "linkd/" LINKD_VERSION);
    outbound_start(download->connection, &ops, download);
}

/* Each address gets its part of the time, so that a silent one leaves the others some. */
static void try_next_address(struct download *download)
{
    const nanos now = clock_now(),
                left = (nanos)(download->addresses.count - download->addresses_tried);
    const struct ip *ip = &download->addresses.ips[download->addresses_tried++];
    address_from_ip(ip, download->port, &download->destination.address);
    send_request(download, now + (download->deadline - now) / left);
}

static void on_addresses(const struct lookup_result *result, void *context)
{
    struct download *download = context;
    download->lookup = NULL;
    download->addresses = *result;
    if (result->error)
        conclude(download,
                 arena_printf(&download->arena, "cannot resolve it: %s", result->error).at);
    else
        try_next_address(download);
}

static struct download *download_create(struct loop *loop, const struct download_request *request)
{
    struct download *download = xcalloc(1, sizeof *download);
    download->loop = loop;
    download->driver = driver_create(loop);
    download->request = *request;
    download->request.url = arena_strdup(&download->arena, request->url);
    for (size_t i = 0; i < request->headers.count; i++) {
        const struct name_value *header = &request->headers.items[i];
        const char *joint = header->value[0] ? ": " : ";"; /* libcurl's way to send an empty one */
        const struct slice line =
            arena_printf(&download->arena, "%s%s%s", header->name, joint, header->value);
        download->headers = curl_slist_append(download->headers, line.at);
        ASSERT(download->headers);
    }
    download->deadline = clock_now() + request->timeout;
    timer_init(&download->timer, loop, "a download's result", on_timer);
    timer_set(&download->timer, download->deadline);
    return download;
}

/* Empty if the URL is not valid. */
static struct slice url_part(struct download *download, CURLUPart which)
{
    CURLU *url = curl_url();
    char *text = NULL;
    if (curl_url_set(url, CURLUPART_URL, download->request.url, 0) == CURLUE_OK)
        curl_url_get(url, which, &text, CURLU_DEFAULT_PORT);
    const struct slice part = arena_copy(&download->arena, slice_of(text));
    curl_free(text);
    curl_url_cleanup(url);
    return part;
}

static bool find_destination(struct download *download, struct error *error)
{
    const struct slice scheme = url_part(download, CURLUPART_SCHEME);
    const bool is_tls = slice_equal(scheme, SLICE("https"));
    uint64_t port;
    if (!(is_tls || slice_equal(scheme, SLICE("http"))) ||
        !slice_to_u64(url_part(download, CURLUPART_PORT), &port))
        return error_set(error, "it is not an http or https URL");
    download->port = (uint16_t)port;
    download->destination.url = download->request.url;
    download->destination.trust = is_tls ? trust_load(NULL, error) : NULL;
    if (is_tls && !download->destination.trust)
        return false;

    struct slice host = url_part(download, CURLUPART_HOST);
    if (slice_starts_with(host, SLICE("[")))
        host = arena_copy(&download->arena, (struct slice){host.at + 1, host.len - 2});
    download->lookup = lookup_start(download->loop, host.at, on_addresses, download);
    return true;
}

struct download *download_start(struct loop *control, const struct download_request *request)
{
    struct download *download = download_create(control, request);
    struct error error;
    if (!find_destination(download, &error))
        conclude(download, error.text);
    return download;
}

void download_cancel(struct download *download)
{
    lookup_cancel(download->lookup);
    if (download->connection)
        outbound_close(download->connection);
    driver_destroy(download->driver);
    trust_release(download->destination.trust);
    timer_cancel(&download->timer);
    curl_slist_free_all(download->headers);
    chain_clear(&download->body);
    arena_free(&download->arena);
    free(download);
}
