/* A download looks up its host itself, since giving up on libcurl's resolver would block. */
#include "linkd/upstream/download.h"

#include "curl_transfer.h"
#include "lookup.h"
#include "trust.h"

#include <errno.h>
#include <stdlib.h>

struct download {
    struct arena arena;
    struct loop *loop;
    struct download_request request; /* whose pointers to text are not to be followed */
    struct timer timer;              /* for the timeout, and then to report */

    struct slice host, port;
    struct lookup *lookup;
    struct trust *trust;
    struct curl_slist *fields, *addresses;
    struct transfer transfer;

    struct chain body;
    bool is_over;
    struct download_result result;
};

/* The end */

/* The first conclusion stands. */
static void conclude(struct download *download, const char *error)
{
    if (download->is_over)
        return;
    download->is_over = true;
    download->result.error = arena_strdup(&download->arena, error);
    transfer_stop(&download->transfer);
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

void download_cancel(struct download *download)
{
    lookup_cancel(download->lookup);
    transfer_stop(&download->transfer);
    curl_easy_cleanup(download->transfer.easy);
    curl_slist_free_all(download->fields);
    curl_slist_free_all(download->addresses);
    trust_release(download->trust);
    timer_cancel(&download->timer);
    chain_clear(&download->body);
    arena_free(&download->arena);
    free(download);
}

/* The response */

/* Last of all, as the download may be gone afterwards. */
static void hand_over(struct download *download)
{
    if (!download->is_over)
        timer_set(&download->timer, loop_now() + download->request.timeout);
    struct arena arena = {0};
    const struct slice piece = chain_take_text(&download->body, &arena);
    download->request.data(&download->result, piece, download->request.context);
    arena_free(&arena);
}

static void on_progress(struct transfer *transfer)
{
    struct download *download = CONTAINER_OF(transfer, struct download, transfer);
    enum response_event event;
    do
        event = transfer_parse(transfer, &download->body);
    while (event == RESPONSE_INTERIM || event == RESPONSE_HEAD);
    if (transfer->has_head) {
        download->result.status = transfer->parser.response.status;
        download->result.headers = transfer->parser.response.headers;
    }

    const bool streams = download->request.data && download->result.status / 100 == 2;
    const size_t most = download->request.max_body;
    if (!streams && download->body.len > most)
        conclude(download, arena_printf(&download->arena, "the answer is over %zu bytes", most).at);
    else if (event != RESPONSE_MORE)
        conclude(download, transfer->parser.fault);
    else if (transfer->is_done)
        conclude(download, transfer_error_text(transfer));
    if (streams && download->body.len > 0)
        hand_over(download);
}

/* The request */

static void give_addresses(struct download *download, const struct lookup_result *found)
{
    struct chain rule = {0};
    chain_printf(&rule, "+%s:%s", download->host.at, download->port.at);
    for (size_t i = 0; i < found->findings.count; i++) {
        const struct ip *ip = &found->findings.items[i].at.ip;
        struct address_text text;
        chain_printf(&rule, "%c%s", i ? ',' : ':',
                     host_with_brackets(ip_format(ip, &text).at, &download->arena));
    }
    transfer_add_line(&download->addresses, chain_take_text(&rule, &download->arena).at);
    curl_easy_setopt(download->transfer.easy, CURLOPT_RESOLVE, download->addresses);
}

static void send_request(struct download *download)
{
    if (!transfer_start(&download->transfer, download->loop))
        conclude(download, strerror(EMFILE));
}

static void on_addresses(const struct lookup_result *found, void *context)
{
    struct download *download = context;
    download->lookup = NULL;
    if (found->findings.count == 0) {
        conclude(download,
                 arena_printf(&download->arena, "cannot resolve it: %s", found->error.text).at);
    } else if (!download->is_over) {
        give_addresses(download, found);
        send_request(download);
    }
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

static bool set_destination(struct download *download, struct error *error)
{
    CURL *easy = download->transfer.easy;
    const struct slice scheme = url_part(download, CURLUPART_SCHEME);
    if (slice_equal(scheme, SLICE("https"))) {
        download->trust = trust_load(download->request.ca_file, error);
        if (!download->trust)
            return false;
        trust_apply(download->trust, easy);
    } else if (!slice_equal(scheme, SLICE("http"))) {
        return error_set(error, "it is not an http or https URL");
    }
    download->host = url_part(download, CURLUPART_HOST);
    download->port = url_part(download, CURLUPART_PORT);
    curl_easy_setopt(easy, CURLOPT_URL, download->request.url);
    curl_easy_setopt(easy, CURLOPT_PROXY, ""); /* or libcurl would consult the environment */
    curl_easy_setopt(easy, CURLOPT_FRESH_CONNECT, 1L);
    curl_easy_setopt(easy, CURLOPT_FORBID_REUSE, 1L);
    /* libcurl shares this among the addresses, so that a silent one leaves the others some. */
    const nanos patience = MIN(download->request.timeout, HOUR);
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, (long)(patience / MILLISECOND) + 100);
    return true;
}

static void set_message(struct download *download, const struct download_request *request)
{
    CURL *easy = download->transfer.easy;
    const char *method = arena_strdup(&download->arena, request->method ? request->method : "GET");
    response_parser_init(&download->transfer.parser, &download->arena,
                         (struct head_limits){.bytes = 96 * KIB, .fields = 1000}, slice_of(method));
    for (size_t i = 0; i < request->headers.count; i++)
        transfer_add_field(&download->fields, slice_of(request->headers.items[i].name),
                           slice_of(request->headers.items[i].value), &download->arena);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, download->fields);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "linkd/" LINKD_VERSION);
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, method);
    curl_easy_setopt(easy, CURLOPT_NOBODY, (long)(strcmp(method, "HEAD") == 0));
    if (request->body.at) {
        curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body.len);
        curl_easy_setopt(easy, CURLOPT_COPYPOSTFIELDS, request->body.at);
    }
}

struct download *download_start(struct loop *control, const struct download_request *request)
{
    libcurl_start();
    struct download *download = xcalloc(1, sizeof *download);
    download->loop = control;
    download->request = *request;
    download->transfer.easy = curl_easy_init();
    download->transfer.progress = on_progress;
    ASSERT(download->transfer.easy);
    timer_init(&download->timer, control, "a download's result", on_timer);
    timer_set(&download->timer, clock_now() + request->timeout);
    set_message(download, request);

    struct error error;
    struct ip ip;
    if (!set_destination(download, &error))
        conclude(download, error.text);
    else if (download->host.at[0] == '[' || ip_parse(download->host, &ip))
        send_request(download);
    else
        download->lookup = lookup_addresses(control, download->host.at,
                                            (uint16_t)strtoul(download->port.at, NULL, 10),
                                            on_addresses, download);
    return download;
}
