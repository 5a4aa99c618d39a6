#include "request.h"

/* libcurl 7 allocates a buffer for each transfer, and fills it once for each turn of the loop.
 * Its buffers are outside linkd's budget, so they stay small once that is tight. */
#define SMALL_BUFFER (16L * 1024)
#define LARGE_BUFFER (128L * 1024)

/* A header list for libcurl, which only reads it. */
struct lines {
    struct curl_slist *first, **end;
    struct arena *arena;
};

static void add_line(struct lines *lines, const char *text)
{
    struct curl_slist *line = ARENA_NEW(lines->arena, struct curl_slist);
    line->data = (char *)text;
    *lines->end = line;
    lines->end = &line->next;
}

/* To libcurl `Name;` is an empty field, and `Name:` means "leave out your own". */
static void add_field(struct lines *lines, struct slice name, struct slice value)
{
    add_line(lines, ARENA_JOIN(lines->arena, name, value.len ? SLICE(": ") : SLICE(";"), value).at);
}

void timeout_line_set(struct timeout_line *line, nanos time_left)
{
    const struct slice name = SLICE("X-Request-Timeout-Ms: ");
    struct digits digits;
    const struct slice value =
        slice_from_u64(&digits, (uint64_t)MAX(time_left / MILLISECOND, 1), 10);
    *(char *)mempcpy(mempcpy(line->text, name.at, name.len), value.at, value.len) = '\0';
}

static void add_framing(struct lines *lines, const struct upload *upload)
{
    struct digits digits;
    add_line(lines, "Transfer-Encoding:"); /* libcurl heeds only the first of this name */
    if (upload->kind == UPLOAD_CHUNKED) {
        add_line(lines, "Transfer-Encoding: chunked");
    } else if (upload->kind == UPLOAD_TUNNEL) {
        add_line(lines, "Upgrade: websocket");
        add_line(lines, "Connection: Upgrade");
    } else {
        add_field(lines, SLICE("Content-Length"), slice_from_u64(&digits, upload->length, 10));
    }
}

static void set_body(CURL *easy, const struct upload *upload, struct lines *lines)
{
    struct slice piece;
    add_line(lines, "Expect:");
    if (upload_in_one_piece(upload, &piece)) {
        add_line(lines, "Content-Type:");
        curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)piece.len);
        curl_easy_setopt(easy, CURLOPT_POSTFIELDS, piece.at);
        return;
    }
    add_framing(lines, upload);
    curl_easy_setopt(easy, CURLOPT_UPLOAD, 1L);
    if (upload->kind != UPLOAD_TUNNEL && !block_store_is_tight(lines->arena->store))
        curl_easy_setopt(easy, CURLOPT_UPLOAD_BUFFERSIZE, LARGE_BUFFER / 2);
}

static void reset_to_plain_get(CURL *easy)
{
    curl_easy_setopt(easy, CURLOPT_POSTFIELDS, NULL);
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, NULL);
    curl_easy_setopt(easy, CURLOPT_HTTPGET, 1L); /* which also clears NOBODY and UPLOAD */
    curl_easy_setopt(easy, CURLOPT_UPLOAD_BUFFERSIZE, SMALL_BUFFER);
}

static void set_method(struct channel *channel, struct slice method, const struct upload *upload,
                       struct lines *lines)
{
    CURL *easy = channel->connection->easy;
    if (!channel->is_plain_get)
        reset_to_plain_get(easy);
    channel->is_plain_get = upload->kind == UPLOAD_NONE && slice_equal(method, SLICE("GET"));
    if (channel->is_plain_get)
        return;

    if (slice_equal(method, SLICE("HEAD")))
        curl_easy_setopt(easy, CURLOPT_NOBODY, 1L);
    else
        curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, arena_copy(lines->arena, method).at);
    if (upload->kind != UPLOAD_NONE)
        set_body(easy, upload, lines);
}

void request_apply(struct channel *channel, const struct call_request *request,
                   const struct upload *upload, struct timeout_line *timeout, struct arena *arena)
{
    CURL *easy = channel->connection->easy;
    struct lines lines = {.end = &lines.first, .arena = arena};
    add_field(&lines, SLICE("Host"),
              request->host.len ? request->host : channel->endpoint->authority);
    HEADERS_FOR_EACH (header, &request->headers)
        add_field(&lines, header->name, header->value);
    timeout_line_set(timeout, 0);
    add_line(&lines, timeout->text);
    add_line(&lines, "Accept:");
    set_method(channel, request->method, upload, &lines);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, lines.first);
    curl_easy_setopt(easy, CURLOPT_REQUEST_TARGET, arena_copy(arena, request->target).at);

    const bool wants_large = channel->expects_large_answer && !block_store_is_tight(arena->store);
    if (channel->has_large_buffer != wants_large) {
        channel->has_large_buffer = wants_large;
        curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, wants_large ? LARGE_BUFFER : SMALL_BUFFER);
    }
}
