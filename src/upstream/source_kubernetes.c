/* Servers from Kubernetes: lists a Service's EndpointSlices page by page, and then watches them.
 *
 * A watch that ends goes on from the last version that it saw. After any failure all is listed
 * afresh, and until that is whole nothing is reported. */
#include "endpoint_slices.h"

#include "linkd/base/chain.h"
#include "linkd/base/json.h"
#include "linkd/base/utf8.h"
#include "linkd/http/escapes.h"
#include "linkd/upstream/download.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define ACCOUNT "/var/run/secrets/kubernetes.io/serviceaccount/"

#define PAGE_SLICES 10 /* so that parsing a page holds up the control thread only briefly */
#define MAX_PAGES 1000
#define MAX_DOCUMENT (16 * MIB)
#define MAX_TOKEN (16 * KIB)
#define PATIENCE (5 * SECOND)
#define PACE (250 * MILLISECOND)       /* between requests that end at once */
#define REPORT_PACE (50 * MILLISECOND) /* a burst of events makes one change */
#define STATUS_GONE 410                /* the version or the page has expired */

struct kubernetes {
    struct discovery discovery;
    struct download *download;
    struct endpoint_slices slices;
    char *next_page; /* while listing */
    char *version;   /* once listed */
    unsigned pages;
    struct chain line; /* the start of an event */
    struct timer report_timer;
    nanos reported_at;
    bool report_is_due, lacks_port;
    bool cannot_watch; /* so a good list is no sign of health */
};

/* An annotation may hold any character. */
static json_t *parse(struct slice text)
{
    return json_loadb(text.at, text.len, JSON_ALLOW_NUL, NULL);
}

static const char *metadata(const json_t *object, const char *key)
{
    const char *text = json_text(json_object_get(object, "metadata"), key);
    return text && *text ? text : NULL;
}

static void stop_download(struct kubernetes *kubernetes)
{
    if (kubernetes->download)
        download_cancel(kubernetes->download);
    kubernetes->download = NULL;
    chain_clear(&kubernetes->line);
}

static void forget_all(struct kubernetes *kubernetes)
{
    stop_download(kubernetes);
    timer_cancel(&kubernetes->report_timer);
    kubernetes->report_is_due = false;
    endpoint_slices_clear(&kubernetes->slices);
    text_replace(&kubernetes->next_page, NULL);
    text_replace(&kubernetes->version, NULL);
    kubernetes->pages = 0;
}

static void fail(struct kubernetes *kubernetes, const char *why)
{
    discovery_fail(&kubernetes->discovery, why);
    forget_all(kubernetes);
}

/* `status` is the API's account of it, if it gave one. */
static void handle_refusal(struct kubernetes *kubernetes, json_int_t code, const json_t *status)
{
    if (code == STATUS_GONE && (kubernetes->version || kubernetes->next_page)) {
        forget_all(kubernetes);
        discovery_ask_again(&kubernetes->discovery, PACE);
        return;
    }
    const char *message = json_text(status, "message");
    struct error why;
    error_set(&why, "the API server answered %" JSON_INTEGER_FORMAT "%s%.500s", code,
              message ? ": " : "", message ? message : "");
    kubernetes->cannot_watch |= kubernetes->version && code < 500 && code != 401 && code != 429;
    fail(kubernetes, why.text);
}

static void report(struct timer *timer)
{
    struct kubernetes *kubernetes = CONTAINER_OF(timer, struct kubernetes, report_timer);
    struct findings findings = {0};
    struct error error;
    kubernetes->report_is_due = false;
    kubernetes->reported_at = loop_now();
    kubernetes->lacks_port = !endpoint_slices_find(&kubernetes->slices, &findings, &error);
    if (kubernetes->lacks_port) {
        discovery_is_in_trouble(&kubernetes->discovery, error.text);
    } else {
        discovery_report(&kubernetes->discovery, &findings);
        if (!kubernetes->cannot_watch)
            discovery_is_well(&kubernetes->discovery);
    }
    findings_free(&findings);
}

/* Listing */

static bool read_page(struct kubernetes *kubernetes, const json_t *page, struct error *error)
{
    const json_t *items = json_object_get(page, "items");
    if (!(json_is_array(items) || json_is_null(items)) || !metadata(page, "resourceVersion"))
        return error_set(error, "the answer is not a list of EndpointSlices");
    if (++kubernetes->pages > MAX_PAGES)
        return error_set(error, "the list has over %d pages", MAX_PAGES);
    for (size_t i = 0; i < json_array_size(items); i++)
        if (!endpoint_slices_put(&kubernetes->slices, json_array_get(items, i),
                                 kubernetes->discovery.search.server.port_name, error))
            return false;
    return true;
}

static void on_page(struct kubernetes *kubernetes, const json_t *page)
{
    struct error error;
    if (!read_page(kubernetes, page, &error)) {
        fail(kubernetes, error.text);
        return;
    }
    text_replace(&kubernetes->next_page, metadata(page, "continue"));
    if (!kubernetes->next_page) {
        text_replace(&kubernetes->version, metadata(page, "resourceVersion"));
        report(&kubernetes->report_timer);
    }
    discovery_ask_again(&kubernetes->discovery, 0);
}

/* Watching */

static void note_watch_works(struct kubernetes *kubernetes)
{
    kubernetes->cannot_watch = false;
    if (!kubernetes->lacks_port)
        discovery_is_well(&kubernetes->discovery);
}

static void fail_watch(struct kubernetes *kubernetes, const char *why)
{
    kubernetes->cannot_watch = true;
    fail(kubernetes, why);
}

static bool apply_event(struct kubernetes *kubernetes, const char *type, const json_t *object,
                        struct error *error)
{
    const bool is_put = text_equal(type, "ADDED") || text_equal(type, "MODIFIED");
    const bool is_change = is_put || text_equal(type, "DELETED");
    if (!(is_change || text_equal(type, "BOOKMARK")) || !metadata(object, "resourceVersion"))
        return error_set(error, "the watch sent something other than an event");
    text_replace(&kubernetes->version, metadata(object, "resourceVersion"));
    if (!is_change)
        return true;
    kubernetes->report_is_due = true;
    timer_set(&kubernetes->report_timer, kubernetes->reported_at + REPORT_PACE);
    return is_put ? endpoint_slices_put(&kubernetes->slices, object,
                                        kubernetes->discovery.search.server.port_name, error)
                  : endpoint_slices_remove(&kubernetes->slices, object, error);
}

/* What came before an event that ends the watch still holds. */
static void flush_report(struct kubernetes *kubernetes)
{
    if (kubernetes->report_is_due)
        report(&kubernetes->report_timer);
}

static void on_line(struct kubernetes *kubernetes)
{
    struct arena arena = {0};
    const struct slice line = chain_take_text(&kubernetes->line, &arena);
    json_t *event = parse(line);
    const char *type = json_text(event, "type");
    const json_t *object = json_object_get(event, "object");
    struct error error;
    if (text_equal(type, "ERROR")) {
        flush_report(kubernetes);
        handle_refusal(kubernetes, json_integer_value(json_object_get(object, "code")), object);
    } else if (apply_event(kubernetes, type, object, &error)) {
        note_watch_works(kubernetes);
    } else {
        fail_watch(kubernetes, error.text);
    }
    json_decref(event);
    arena_free(&arena);
}

static void on_events(const struct download_result *head, struct slice piece, void *context)
{
    (void)head;
    struct kubernetes *kubernetes = context;
    while (kubernetes->download && piece.len) {
        const size_t end = slice_find(piece, '\n');
        chain_append(&kubernetes->line, slice_upto(piece, end));
        if (kubernetes->line.len > MAX_DOCUMENT)
            fail_watch(kubernetes, "an event is too long");
        else if (end < piece.len && kubernetes->line.len)
            on_line(kubernetes);
        piece = slice_from(piece, end + 1);
    }
}

/* Asking */

static void on_done(const struct download_result *result, void *context)
{
    struct kubernetes *kubernetes = context;
    kubernetes->download = NULL;
    chain_clear(&kubernetes->line);
    flush_report(kubernetes);
    if (result->error) {
        fail(kubernetes, result->error);
        return;
    }
    json_t *document = parse(result->body);
    if (result->status != 200) {
        handle_refusal(kubernetes, result->status, document);
    } else if (!kubernetes->version) {
        on_page(kubernetes, document);
    } else {
        note_watch_works(kubernetes);
        discovery_ask_again(&kubernetes->discovery, PACE);
    }
    json_decref(document);
}

/* NULL outside a pod. */
static const char *own_api_server(struct arena *arena)
{
    const char *host = getenv("KUBERNETES_SERVICE_HOST"), *port = getenv("KUBERNETES_SERVICE_PORT");
    if (!host || !port)
        return NULL;
    return arena_printf(arena, "https://%s:%s", host_with_brackets(host, arena), port).at;
}

/* The pod's own token never goes out in the clear. */
static struct registry_settings with_pods_own(struct registry_settings api, struct arena *arena)
{
    if (!api.url)
        api.url = own_api_server(arena);
    if (!slice_starts_with(slice_of(api.url), SLICE("https:")) || access(ACCOUNT, F_OK) != 0)
        return api;
    api.token_file = api.token_file ? api.token_file : ACCOUNT "token";
    api.ca_file = api.ca_file ? api.ca_file : ACCOUNT "ca.crt";
    return api;
}

/* For each request anew, since the kubelet rotates it. */
static bool read_token(const char *path, const char **authorization, struct arena *arena,
                       struct error *error)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return error_set(error, "cannot read %s: %s", path, strerror(errno));
    char *text = arena_alloc(arena, MAX_TOKEN + 1);
    struct slice token = utf8_skip_mark((struct slice){text, fread(text, 1, MAX_TOKEN, file)});
    fclose(file);
    token = slice_trim(slice_upto(token, strcspn(token.at, "\r\n")));
    *authorization = ARENA_JOIN(arena, SLICE("Bearer "), token).at;
    return (token.len && is_field_value(token)) || error_set(error, "%s holds no token", path);
}

/* The server ends a watch after this long, so one that outlasts it in silence is dead. */
static int64_t watch_seconds(const struct kubernetes *kubernetes)
{
    return MAX(kubernetes->discovery.search.interval / SECOND, 1);
}

static const char *query_for(const struct kubernetes *kubernetes, struct arena *arena)
{
    const struct slice version = escape_component(slice_of(kubernetes->version), arena);
    const struct slice page = escape_component(slice_of(kubernetes->next_page), arena);
    const struct slice query =
        version.len ? arena_printf(arena,
                                   "watch=true&allowWatchBookmarks=true&resourceVersion=%.*s"
                                   "&timeoutSeconds=%" PRId64,
                                   SLICE_ARG(version), watch_seconds(kubernetes))
                    : arena_printf(arena, "limit=%d%s%.*s", PAGE_SLICES,
                                   page.len ? "&continue=" : "", SLICE_ARG(page));
    return query.at;
}

static bool send_request(struct kubernetes *kubernetes, struct arena *arena, struct error *error)
{
    const struct search *search = &kubernetes->discovery.search;
    const struct registry_settings api = with_pods_own(search->registry, arena);
    struct name_value headers[] = {{"Accept", "application/json"}, {"Authorization", NULL}};
    if (!api.url)
        return error_set(error, "linkd is not in a pod, and kubernetes.url is not set");
    if (api.token_file && !read_token(api.token_file, &headers[1].value, arena, error))
        return false;

    const nanos watch_time = kubernetes->version ? watch_seconds(kubernetes) * SECOND : 0;
    const struct download_request request = {
        .url = arena_printf(arena,
                            "%s/apis/discovery.k8s.io/v1/namespaces/%s/endpointslices"
                            "?labelSelector=kubernetes.io%%2Fservice-name%%3D%s&%s",
                            api.url, search->server.namespace_name, search->server.service,
                            query_for(kubernetes, arena))
                   .at,
        .headers = {headers, api.token_file ? 2 : 1},
        .ca_file = api.ca_file,
        .timeout = watch_time ? watch_time + MIN(watch_time, PATIENCE) : PATIENCE,
        .max_body = MAX_DOCUMENT,
        .data = watch_time ? on_events : NULL,
        .done = on_done,
        .context = kubernetes,
    };
    kubernetes->download = download_start(kubernetes->discovery.loop, &request);
    return true;
}

static void ask(struct discovery *discovery)
{
    struct kubernetes *kubernetes = CONTAINER_OF(discovery, struct kubernetes, discovery);
    struct arena arena = {0};
    struct error error;
    if (!send_request(kubernetes, &arena, &error))
        fail(kubernetes, error.text);
    arena_free(&arena);
}

static void start(struct discovery *discovery)
{
    struct kubernetes *kubernetes = CONTAINER_OF(discovery, struct kubernetes, discovery);
    list_init(&kubernetes->slices.all);
    timer_init(&kubernetes->report_timer, discovery->loop, "following a Service's endpoints",
               report);
}

static void stop(struct discovery *discovery)
{
    forget_all(CONTAINER_OF(discovery, struct kubernetes, discovery));
}

const struct source kubernetes_source = {
    .size = sizeof(struct kubernetes), .start = start, .ask = ask, .stop = stop};
