#include "desk.h"

#include "linkd/base/slice.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_WAITING = 10000, MAX_REQUEST_BYTES = 128 * 1024 };

struct visit {
    struct link link;
    struct desk *desk;
    struct evhttp_request *request;
    struct event *served;
};

static void reply(struct evhttp_request *request, int status, const char *json)
{
    /* evhttp would give a HEAD a body, and no length. */
    char length[24];
    snprintf(length, sizeof length, "%zu", strlen(json) + 1);
    if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD)
        evbuffer_add_printf(evhttp_request_get_output_buffer(request), "%s\n", json);

    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    evhttp_add_header(headers, "Content-Type", "application/json");
    evhttp_add_header(headers, "Content-Length", length);
    evhttp_send_reply(request, status, NULL, NULL);
}

static const char *requested_book(const struct desk *desk, struct evhttp_request *request)
{
    const struct slice prefix = SLICE("/books/");
    const struct slice path = slice_of(evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request)));
    uint64_t id;
    if (!slice_starts_with(path, prefix) || !slice_to_u64(slice_from(path, prefix.len), &id))
        return NULL;
    return catalogue_find(desk->catalogue, id);
}

static void answer(const struct desk *desk, struct evhttp_request *request)
{
    const char *book = requested_book(desk, request);
    if (book)
        reply(request, HTTP_OK, book);
    else
        reply(request, HTTP_NOTFOUND, "{\"error\": \"no such book\"}");
}

static void turn_away(struct evhttp_request *request)
{
    reply(request, HTTP_SERVUNAVAIL, "{\"error\": \"try again later\"}");
}

static void call_next(struct desk *desk)
{
    struct link *first = list_first(&desk->waiting);
    if (!first || desk->serving_count == desk->slots)
        return;
    link_remove(first);
    desk->waiting_count--;
    list_append(&desk->serving, first);
    desk->serving_count++;

    const struct timeval delay = nanos_to_timeval(desk->delay);
    evtimer_add(CONTAINER_OF(first, struct visit, link)->served, &delay);
}

static void visit_free(struct visit *visit)
{
    link_remove(&visit->link);
    event_free(visit->served);
    free(visit);
}

static void on_served(evutil_socket_t fd, short events, void *argument)
{
    (void)fd, (void)events;
    struct visit *visit = argument;
    struct desk *desk = visit->desk;
    answer(desk, visit->request);
    visit_free(visit);
    desk->serving_count--;
    call_next(desk);
}

static void join_line(struct desk *desk, struct evhttp_request *request)
{
    struct visit *visit = xmalloc(sizeof *visit);
    *visit = (struct visit){.desk = desk, .request = request};
    visit->served = evtimer_new(desk->base, on_served, visit);
    ASSERT(visit->served);
    list_append(&desk->waiting, &visit->link);
    desk->waiting_count++;
    call_next(desk);
}

static void on_request(struct evhttp_request *request, void *argument)
{
    struct desk *desk = argument;
    if (!(evhttp_request_get_command(request) & (EVHTTP_REQ_GET | EVHTTP_REQ_HEAD))) {
        evhttp_add_header(evhttp_request_get_output_headers(request), "Allow", "GET, HEAD");
        reply(request, HTTP_BADMETHOD, "{\"error\": \"books can only be read\"}");
    } else if (desk->delay == 0) {
        answer(desk, request);
    } else if (desk->waiting_count == MAX_WAITING) {
        turn_away(request);
    } else {
        join_line(desk, request);
    }
}

void desk_open(struct desk *desk, struct evhttp *http)
{
    list_init(&desk->serving);
    list_init(&desk->waiting);
    evhttp_set_max_headers_size(http, MAX_REQUEST_BYTES);
    evhttp_set_max_body_size(http, MAX_REQUEST_BYTES);
    evhttp_set_gencb(http, on_request, desk);
}

static void turn_all_away(struct list *visits)
{
    LIST_FOR_EACH (link, visits) {
        struct visit *visit = CONTAINER_OF(link, struct visit, link);
        turn_away(visit->request);
        visit_free(visit);
    }
}

void desk_close(struct desk *desk)
{
    turn_all_away(&desk->serving);
    turn_all_away(&desk->waiting);
}
