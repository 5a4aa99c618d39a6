#include "negotiation.h"

#include "linkd/http/signature.h"

enum { FULL_QUALITY = 1000, UNLISTED = -1 };

/* In thousandths. One that cannot be read is 0, since uncompressed is always safe. */
static int parse_quality(struct slice text)
{
    if (text.len == 0 || text.len > 5 || (text.len > 1 && text.at[1] != '.'))
        return 0;
    int quality = 0;
    for (size_t i = 0, weight = FULL_QUALITY; i < text.len; i += i == 0 ? 2 : 1, weight /= 10) {
        if (text.at[i] < '0' || text.at[i] > '9')
            return 0;
        quality += (text.at[i] - '0') * (int)weight;
    }
    return quality <= FULL_QUALITY ? quality : 0;
}

static int quality_of(struct slice parameters)
{
    for (struct slice value, name; slice_next(&parameters, ';', &value);)
        if (slice_next(&value, '=', &name) && slice_equal_nocase(slice_trim(name), SLICE("q")))
            return parse_quality(slice_trim(value));
    return FULL_QUALITY;
}

struct ranking {
    int codings[CODINGS], identity, others;
};

static int *place_in(struct ranking *ranking, struct slice name)
{
    for (enum coding coding = 0; coding < CODINGS; coding++)
        if (slice_equal_nocase(name, coding_name(coding)))
            return &ranking->codings[coding];
    if (slice_equal_nocase(name, SLICE("x-gzip")))
        return &ranking->codings[CODING_GZIP];
    if (slice_equal_nocase(name, SLICE("identity")))
        return &ranking->identity;
    return slice_equal(name, SLICE("*")) ? &ranking->others : NULL;
}

/* A coding that is not acceptable gets 0. `*` stands only for gzip, which every client can read. */
static struct ranking rank(const struct headers *request)
{
    struct ranking ranking = {{[CODING_GZIP] = UNLISTED}, UNLISTED, UNLISTED};
    HEADERS_FOR_EACH (header, request) {
        struct slice list = header->id == HEADER_ACCEPT_ENCODING ? header->value : SLICE("");
        for (struct slice item, name; slice_next(&list, ',', &item);) {
            int *place =
                slice_next(&item, ';', &name) ? place_in(&ranking, slice_trim(name)) : NULL;
            if (place)
                *place = quality_of(item);
        }
    }
    if (ranking.codings[CODING_GZIP] == UNLISTED)
        ranking.codings[CODING_GZIP] = MAX(ranking.others, 0);
    for (enum coding coding = 0; coding < CODINGS; coding++)
        if (ranking.codings[coding] <
            (ranking.identity == UNLISTED ? ranking.others : ranking.identity))
            ranking.codings[coding] = 0;
    return ranking;
}

enum coding coding_preferred(const struct headers *request)
{
    const struct ranking ranking = rank(request);
    enum coding best = 0;
    for (enum coding coding = 1; coding < CODINGS; coding++)
        if (ranking.codings[coding] > ranking.codings[best])
            best = coding;
    return ranking.codings[best] > 0 ? best : CODING_NONE;
}

bool coding_is_accepted(const struct headers *request, enum coding coding)
{
    return rank(request).codings[coding] > 0;
}

static bool is_textual(struct slice type)
{
    static const struct slice endings[] = {
        SLICE_INIT("/json"),       SLICE_INIT("+json"),         SLICE_INIT("/xml"),
        SLICE_INIT("+xml"),        SLICE_INIT("/yaml"),         SLICE_INIT("+yaml"),
        SLICE_INIT("/javascript"), SLICE_INIT("/x-javascript"), SLICE_INIT("/x-ndjson"),
    };
    if (slice_starts_with_nocase(type, SLICE("text/")))
        return !slice_equal_nocase(type, SLICE("text/event-stream"));
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (slice_ends_with_nocase(type, endings[i]))
            return true;
    return false;
}

static bool forbids_transform(const struct headers *headers)
{
    return headers_have_token(headers, HEADER_CACHE_CONTROL, SLICE("no-transform"));
}

/* A digest or a signature would no longer fit the bytes. */
static bool must_stay_as_it_is(const struct headers *headers)
{
    static const struct slice digests[] = {
        SLICE_INIT("Content-Digest"), SLICE_INIT("Repr-Digest"), SLICE_INIT("Digest"),
        SLICE_INIT("Content-MD5"),    SLICE_INIT("Signature"),
    };
    for (size_t i = 0; i < COUNT_OF(digests); i++)
        if (headers_find_named(headers, digests[i]))
            return true;
    return headers_find(headers, HEADER_CONTENT_ENCODING) || forbids_transform(headers);
}

/* An object store's clients take a coding for part of the object, and save it undecoded. Nor could
 * the mark be taken off an ETag that comes back under a signature. */
static bool wants_original(const struct headers *request)
{
    return forbids_transform(request) || request_is_signed(request);
}

bool negotiate_coding(const struct request *request, struct response *response, struct arena *arena)
{
    struct headers *headers = &response->headers;
    const struct slice type = response_media_type(response);
    if (request->is_grpc || must_stay_as_it_is(headers)) /* gRPC has codings of its own */
        return false;

    /* Neither of these says how long the whole is, and a 304 need not say of what type. */
    if (response->status == 304 || response->status == 206) {
        if (is_textual(type) || (type.len == 0 && response->status == 304))
            headers_vary_by(headers, arena, SLICE("Accept-Encoding"));
        return false;
    }

    if (!is_textual(type) || headers_find(headers, HEADER_CONTENT_RANGE) ||
        (response->body_length != BODY_UNSIZED &&
         response->body_length < (int64_t)COMPRESSION_MIN_BYTES))
        return false;
    headers_vary_by(headers, arena, SLICE("Accept-Encoding"));
    return response_has_body(response, request->method) &&
           coding_preferred(&request->headers) != CODING_NONE && !wants_original(&request->headers);
}
