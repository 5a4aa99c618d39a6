/* The server is a listening socket on the download's own loop, which answers from a script. */
#include "unit.h"

#include "linkd/base/chain.h"
#include "linkd/upstream/download.h"
#include "linkd/upstream/upstream.h"

#include <netinet/in.h>
#include <unistd.h>

#define CHUNKED "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"

static struct scene {
    struct arena arena;
    struct loop *loop;
    struct download *download;
    struct watch listener, peer;

    const char *request_end, *answer;
    const char *sequel; /* sent, if there is one, once `data` has been called; else it closes */
    bool cancels;

    char request[4096];
    struct chain streamed;
    const char *error, *body, *nonce;
    unsigned status;
} scene;

static void answer(const char *text, bool closes)
{
    ck_assert_int_eq(write(scene.peer.fd, text, strlen(text)), (ssize_t)strlen(text));
    if (closes)
        shutdown(scene.peer.fd, SHUT_WR);
}

static void on_request(struct watch *peer, short events)
{
    (void)events;
    const size_t len = strlen(scene.request);
    ck_assert_int_gt(read(peer->fd, scene.request + len, sizeof scene.request - len - 1), 0);
    if (strstr(scene.request, scene.request_end)) {
        watch_set(peer, 0);
        answer(scene.answer, !scene.sequel);
    }
}

static void on_connection(struct watch *listener, short events)
{
    (void)events;
    watch_init(&scene.peer, scene.loop, accept(listener->fd, NULL, NULL), "peer", on_request);
    watch_set(&scene.peer, EV_READ);
}

static void on_data(const struct download_result *head, struct slice piece, void *context)
{
    (void)context;
    ck_assert_uint_eq(head->status, 200);
    const bool is_first = scene.streamed.len == 0;
    chain_append(&scene.streamed, piece);
    if (scene.cancels) {
        download_cancel(scene.download);
        loop_stop(scene.loop);
    } else if (is_first) {
        answer(scene.sequel, true);
    }
}

static void on_done(const struct download_result *result, void *context)
{
    (void)context;
    const struct header *nonce = headers_find_named(&result->headers, SLICE("nonce"));
    scene.status = result->status;
    scene.error = arena_strdup(&scene.arena, result->error);
    scene.body = arena_copy(&scene.arena, result->body).at;
    scene.nonce = nonce ? arena_copy(&scene.arena, nonce->value).at : NULL;
    loop_stop(scene.loop);
}

static uint16_t start_listening(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    const int fd = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert(bind(fd, (struct sockaddr *)&address, size) == 0 && listen(fd, 1) == 0 &&
              getsockname(fd, (struct sockaddr *)&address, &size) == 0);
    watch_init(&scene.listener, scene.loop, fd, "listener", on_connection);
    watch_set(&scene.listener, EV_READ);
    return ntohs(address.sin_port);
}

static void play(struct download_request request)
{
    scene.loop = loop_create("test");
    scene.request_end = request.body.len ? request.body.at : "\r\n\r\n";
    request.url = arena_printf(&scene.arena, "http://127.0.0.1:%u/a?b", start_listening()).at;
    request.timeout = 20 * SECOND;
    request.max_body = 4;
    request.done = on_done;
    scene.download = download_start(scene.loop, &request);
    loop_run(scene.loop);

    watch_set(&scene.listener, 0);
    close(scene.listener.fd);
    close(scene.peer.fd);
    loop_destroy(scene.loop);
    upstream_library_stop();
}

static const char *streamed(void)
{
    return chain_take_text(&scene.streamed, &scene.arena).at;
}

START_TEST(a_body_is_sent_and_headers_come_back)
{
    struct name_value type = {"Content-Type", "a/b"};
    scene.answer = "HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 201 OK\r\nNonce: n\r\n\r\nmade";
    play((struct download_request){.method = "PUT", .headers = {&type, 1}, .body = SLICE("{}")});
    ck_assert(slice_starts_with(slice_of(scene.request), SLICE("PUT /a?b HTTP/1.1\r\n")));
    ck_assert(strstr(scene.request, "Content-Type: a/b\r\n") && !strstr(scene.request, "form"));
    ck_assert_pstr_eq(scene.error, NULL);
    ck_assert_uint_eq(scene.status, 201);
    ck_assert_pstr_eq(scene.nonce, "n");
    ck_assert_str_eq(scene.body, "made");
}
END_TEST

START_TEST(head_expects_no_body)
{
    scene.answer = "HTTP/1.1 200 OK\r\nNonce: n\r\nContent-Length: 9\r\n\r\n";
    play((struct download_request){.method = "HEAD"});
    ck_assert_pstr_eq(scene.error, NULL);
    ck_assert_pstr_eq(scene.nonce, "n");
}
END_TEST

START_TEST(a_long_body_is_handed_over_as_it_arrives)
{
    scene.answer = CHUNKED "5\r\nfirst\r\n";
    scene.sequel = "6\r\nsecond\r\n0\r\n\r\n";
    play((struct download_request){.data = on_data});
    ck_assert_pstr_eq(scene.error, NULL);
    ck_assert_str_eq(streamed(), "firstsecond");
    ck_assert_str_eq(scene.body, "");
}
END_TEST

START_TEST(a_stream_that_is_cut_is_an_error)
{
    scene.answer = CHUNKED "5\r\nfirst\r\n";
    scene.sequel = "";
    play((struct download_request){.data = on_data});
    ck_assert_ptr_nonnull(scene.error);
    ck_assert_str_eq(streamed(), "first");
}
END_TEST

START_TEST(a_stream_may_be_cancelled_from_its_callback)
{
    scene.answer = CHUNKED "5\r\nfirst\r\n";
    scene.cancels = true;
    play((struct download_request){.data = on_data});
    ck_assert_str_eq(streamed(), "first");
    ck_assert_ptr_null(scene.body);
}
END_TEST

START_TEST(a_refusal_is_not_streamed)
{
    scene.answer = "HTTP/1.1 403 No\r\n\r\nno";
    play((struct download_request){.data = on_data});
    ck_assert_uint_eq(scene.status, 403);
    ck_assert_str_eq(scene.body, "no");
}
END_TEST

UNIT_MAIN(a_body_is_sent_and_headers_come_back, head_expects_no_body,
          a_long_body_is_handed_over_as_it_arrives, a_stream_that_is_cut_is_an_error,
          a_stream_may_be_cancelled_from_its_callback, a_refusal_is_not_streamed)
