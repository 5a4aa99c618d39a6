#include "access_line.h"

#include "linkd/accesslog/summary.h"
#include "linkd/base/utf8.h"

/* The most bytes that a value takes once escaped. With the keys and the numbers, all of them
 * together fit a line. Chosen fields share what is left, with half of the path's room at least. */
enum { ROOM_WORD = 48, ROOM_NAME = 160, ROOM_PATH = 2000 };

/* The most that a chosen field takes, apart from its value. */
#define FIELD_FRAME (sizeof ",\"\":\"...\"" - 1 + LOG_FIELD_NAME_MAX)
_Static_assert(LOG_FIELDS_MAX *FIELD_FRAME < ROOM_PATH / 2, "every chosen field has a place");

#define KEY(name) SLICE(",\"" name "\":")

static void put(struct access_line *line, struct slice text)
{
    ASSERT(text.len <= sizeof line->text - line->len);
    memcpy(line->text + line->len, text.at, text.len);
    line->len += text.len;
}

static bool is_plain(char c)
{
    return c >= ' ' && c <= '~' && c != '"' && c != '\\';
}

/* Takes one character that is not plain off `rest`, and spells it for JSON. A byte that is not
 * UTF-8 is spelled as the Latin-1 character of that number. */
static struct slice take_special(struct slice *rest, char spelling[static 6])
{
    const struct slice text = *rest;
    const uint8_t byte = (uint8_t)text.at[0];
    const size_t len = utf8_first_len(text);
    *rest = slice_from(text, MAX(len, 1));
    if (len > 1)
        return slice_upto(text, len);
    if (byte == '"' || byte == '\\')
        return byte == '"' ? SLICE("\\\"") : SLICE("\\\\");

    const char escape[] = {'\\', 'u', '0', '0', hex_digit(byte >> 4), hex_digit(byte)};
    return (struct slice){memcpy(spelling, escape, sizeof escape), sizeof escape};
}

/* Returns what there was no room for. */
static struct slice put_escaped(struct access_line *line, struct slice rest, size_t room)
{
    for (;;) {
        size_t plain = 0;
        while (plain < MIN(rest.len, room) && is_plain(rest.at[plain]))
            plain++;
        put(line, slice_upto(rest, plain));
        rest = slice_from(rest, plain);
        room -= plain;
        if (rest.len == 0 || room == 0)
            return rest;

        char spelling[6];
        struct slice after = rest;
        const struct slice special = take_special(&after, spelling);
        if (special.len > room)
            return rest;
        put(line, special);
        rest = after;
        room -= special.len;
    }
}

static void put_text(struct access_line *line, struct slice key, struct slice text, size_t room)
{
    put(line, key);
    if (text.len == 0) {
        put(line, SLICE("null"));
        return;
    }
    put(line, SLICE("\""));
    const bool is_cut = put_escaped(line, text, room).len > 0;
    put(line, is_cut ? SLICE("...\"") : SLICE("\""));
}

static void put_count(struct access_line *line, struct slice key, uint64_t count)
{
    struct digits digits;
    put(line, key);
    put(line, slice_from_u64(&digits, count, 10));
}

static void put_milliseconds(struct access_line *line, struct slice key, nanos duration)
{
    if (duration == NOT_REACHED) {
        put_text(line, key, SLICE(""), 0);
        return;
    }
    const unsigned rest = (unsigned)(duration % MILLISECOND / MICROSECOND);
    const char fraction[] = {'.', (char)('0' + rest / 100), (char)('0' + rest / 10 % 10),
                             (char)('0' + rest % 10)};
    put_count(line, key, (uint64_t)(duration / MILLISECOND));
    put(line, (struct slice){fraction, sizeof fraction});
}

/* A refused request may have left its path as it came: with a fragment, or even as a whole URL
 * that holds a password. */
static struct slice path_to_show(struct slice path)
{
    if (!slice_starts_with(path, SLICE("/")) && !slice_equal(path, SLICE("*")))
        return SLICE("");
    return slice_upto(path, MIN(slice_find(path, '?'), slice_find(path, '#')));
}

static void put_request(struct access_line *line, const struct request *request, size_t path_room)
{
    static const struct slice protocols[] = {
        [HTTP_1_0] = SLICE_INIT("HTTP/1.0"),
        [HTTP_1_1] = SLICE_INIT("HTTP/1.1"),
        [HTTP_2] = SLICE_INIT("HTTP/2"),
    };
    const bool host_has_user = slice_has(request->host, '@');
    put_text(line, KEY("protocol"), protocols[request->version], ROOM_WORD);
    put_text(line, KEY("method"), request->method, ROOM_WORD);
    put_text(line, KEY("host"), host_has_user ? SLICE("") : request->host, ROOM_NAME);
    put_text(line, KEY("path"), path_to_show(request->path), path_room);
}

static void put_handling(struct access_line *line, const struct request_context *context)
{
    const struct resource *route = context->route_counters, *pool = context->pool_counters;
    const struct subscription *fetch = context->fetch;
    put_text(line, KEY("route"), slice_of(context->has_route ? route->name : NULL), ROOM_NAME);
    put_text(line, KEY("pool"), slice_of(pool ? pool->name : NULL), ROOM_NAME);
    put_text(line, KEY("server"), fetch ? fetch->server : SLICE(""), ROOM_NAME);
    put_count(line, KEY("retries"), fetch ? fetch->retries : 0);
    put_text(line, KEY("cache"), cache_result_name(context->cache_result), ROOM_WORD);
    put(line, KEY("fallback"));
    put(line, context->served_fallback ? SLICE("true") : SLICE("false"));
}

static void put_chosen(struct access_line *line, const struct chosen_fields *chosen,
                       const struct exchange *exchange)
{
    for (size_t i = 0; i < chosen->count; i++) {
        const size_t share = (sizeof line->text - line->len - strlen("}\n")) / (chosen->count - i);
        put_text(line, chosen->items[i].key, chosen_value(&chosen->items[i], exchange),
                 share - FIELD_FRAME);
    }
}

struct slice access_line_format(struct access_line *line, const struct exchange *exchange,
                                const struct chosen_fields *chosen, nanos wall)
{
    const struct request_context *context = context_of(exchange);
    const struct summary summary = summarise(exchange);
    const struct timestamp time = clock_format(wall);
    const struct header *agent =
        headers_find_named(&exchange->request.headers, SLICE("User-Agent"));

    line->len = 0;
    put(line, SLICE("{\"time\":\""));
    put(line, (struct slice){time.text, sizeof time.text - 1});
    put(line, SLICE("\""));
    put_text(line, KEY("request_id"), context->request_id, ROOM_NAME);
    put_text(line, KEY("client"), context->client, ROOM_WORD);
    put_request(line, &exchange->request, chosen ? ROOM_PATH / 2 : ROOM_PATH);
    put_count(line, KEY("status"), summary.status);
    if (summary.grpc_status != GRPC_NONE)
        put_count(line, KEY("grpc_status"), summary.grpc_status);
    put_text(line, KEY("reason"), slice_of(reason_info(exchange->reason)->name), ROOM_WORD);
    put_handling(line, context);
    put_milliseconds(line, KEY("queue_ms"), summary.queue_time);
    put_milliseconds(line, KEY("auth_ms"), summary.auth_time);
    put_milliseconds(line, KEY("upstream_ms"), summary.upstream_time);
    put_milliseconds(line, KEY("total_ms"), summary.total_time);
    put_count(line, KEY("bytes_in"), exchange->bytes_in);
    put_count(line, KEY("bytes_out"), exchange->bytes_out);
    put_text(line, KEY("tenant"), context->tenant, ROOM_NAME);
    put_text(line, KEY("identity"), context->identity, ROOM_NAME);
    put_text(line, KEY("trace_id"), context->trace_id, ROOM_WORD);
    put_text(line, KEY("user_agent"), agent ? agent->value : SLICE(""), ROOM_NAME);
    if (chosen)
        put_chosen(line, chosen, exchange);
    put(line, SLICE("}\n"));
    return (struct slice){line->text, line->len};
}
