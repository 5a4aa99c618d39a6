#include "request.h"

/* libcurl 7 allocates a buffer for each transfer, and fills it once for each turn of the loop.
 * Its buffers are outside linkd's budget, so they stay small once that is tight. */
#define SMALL_BUFFER (16L * 1024)
#define LARGE_BUFFER (128L * 1024)

#define TIMEOUT_NAME SLICE("X-Request-Timeout-Ms: ")

/* A header list for libcurl, which only reads it. */
struct lines {
    struct curl_slist *first, **end;
    struct arena *arena;
};

/* To libcurl, `Name:` means "leave out your own". */
static struct curl_slist *add_line(struct lines *lines, const char *text)
{
    struct curl_slist *line = ARENA_NEW(lines->arena, struct curl_slist);
    line->data = (char *)text;
    *lines->end = line;
    lines->end = &line->next;
    return line;
}

static void add_field(struct lines *lines, struct slice name, struct slice value)
{
    add_line(lines, ARENA_JOIN(lines->arena, name, SLICE(": "), value).at);
}

static char *put(char *to, struct slice text)
{
    return text.len ? mempcpy(to, text.at, text.len) : to;
}

/* libcurl searches its list by name many times for each request, and sends each entry as it is. So
 * the request's own fields are one entry, in which it can neither lose time nor act on any of them.
 * X-Request-Timeout-Ms will be the first, and room is left for it. */
static void add_fields(struct lines *lines, const struct headers *headers,
                       struct timeout_line *timeout)
{
    size_t len = TIMEOUT_NAME.len + sizeof(struct digits) + 1;
    HEADERS_FOR_EACH (header, headers)
        len += header->name.len + header->value.len + strlen("\r\n: ");

    char *end = arena_text(lines->arena, len) + TIMEOUT_NAME.len + sizeof(struct digits);
    *timeout = (struct timeout_line){.entry = add_line(lines, NULL), .end = end};
    HEADERS_FOR_EACH (header, headers) {
        end = put(put(end, SLICE("\r\n")), header->name);
        end = put(put(end, header->value.len ? SLICE(": ") : SLICE(":")), header->value);
    }
    *end = '\0';
    timeout_line_set(timeout, 0);
}

void timeout_line_set(const struct timeout_line *line, nanos time_left)
{
    struct digits digits;
    const struct slice value =
        slice_from_u64(&digits, (uint64_t)MAX(time_left / MILLISECOND, 1), 10);
    line->entry->data = line->end - value.len - TIMEOUT_NAME.len;
    put(put(line->entry->data, TIMEOUT_NAME), value);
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
    add_fields(&lines, &request->headers, timeout);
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
