#include "service.h"

#include "linkd/base/slice.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_WAITING = 10000, MAX_REQUEST_BYTES = 128 * 1024 };

struct pending {
    struct link link;
    struct service *service;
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

static const char *requested_book(const struct service *service, struct evhttp_request *request)
{
    const struct slice prefix = SLICE("/books/");
    const struct slice path = slice_of(evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request)));
    uint64_t id;
    if (!slice_starts_with(path, prefix) || !slice_to_u64(slice_from(path, prefix.len), &id))
        return NULL;
    return catalogue_find(service->catalogue, id);
}

static void answer(const struct service *service, struct evhttp_request *request)
{
    const char *book = requested_book(service, request);
    if (book)
        reply(request, HTTP_OK, book);
    else
        reply(request, HTTP_NOTFOUND, "{\"error\": \"no such book\"}");
}

static void turn_away(struct evhttp_request *request)
{
    reply(request, HTTP_SERVUNAVAIL, "{\"error\": \"try again later\"}");
}

static void call_next(struct service *service)
{
    struct link *first = list_first(&service->waiting);
    if (!first || service->serving_count == service->slots)
        return;
    link_remove(first);
    service->waiting_count--;
    list_append(&service->serving, first);
    service->serving_count++;

    const struct timeval delay = nanos_to_timeval(service->delay);
    evtimer_add(CONTAINER_OF(first, struct pending, link)->served, &delay);
}

static void pending_free(struct pending *pending)
{
    link_remove(&pending->link);
    event_free(pending->served);
    free(pending);
}

static void on_served(evutil_socket_t fd, short events, void *argument)
{
    (void)fd, (void)events;
    struct pending *pending = argument;
    struct service *service = pending->service;
    answer(service, pending->request);
    pending_free(pending);
    service->serving_count--;
    call_next(service);
}

static void join_line(struct service *service, struct evhttp_request *request)
{
    struct pending *pending = xmalloc(sizeof *pending);
    *pending = (struct pending){.service = service, .request = request};
    pending->served = evtimer_new(service->base, on_served, pending);
    ASSERT(pending->served);
    list_append(&service->waiting, &pending->link);
    service->waiting_count++;
    call_next(service);
}

static void on_request(struct evhttp_request *request, void *argument)
{
    struct service *service = argument;
    if (!(evhttp_request_get_command(request) & (EVHTTP_REQ_GET | EVHTTP_REQ_HEAD))) {
        evhttp_add_header(evhttp_request_get_output_headers(request), "Allow", "GET, HEAD");
        reply(request, HTTP_BADMETHOD, "{\"error\": \"books can only be read\"}");
    } else if (service->delay == 0) {
        answer(service, request);
    } else if (service->waiting_count == MAX_WAITING) {
        turn_away(request);
    } else {
        join_line(service, request);
    }
}

void service_open(struct service *service, struct evhttp *http)
{
    list_init(&service->serving);
    list_init(&service->waiting);
    evhttp_set_max_headers_size(http, MAX_REQUEST_BYTES);
    evhttp_set_max_body_size(http, MAX_REQUEST_BYTES);
    evhttp_set_gencb(http, on_request, service);
}

static void turn_all_away(struct list *requests)
{
    LIST_FOR_EACH (link, requests) {
        struct pending *pending = CONTAINER_OF(link, struct pending, link);
        turn_away(pending->request);
        pending_free(pending);
    }
}

void service_close(struct service *service)
{
    turn_all_away(&service->serving);
    turn_all_away(&service->waiting);
}
