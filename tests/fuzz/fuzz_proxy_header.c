/* Whatever starts a connection, it has the same verdict, client and length however it was split. */
#include "linkd/net/proxy_header.h"

struct reading {
    struct proxy_header header;
    enum proxy_event event;
    size_t taken;
};

static struct reading read_in_pieces(struct slice input, size_t size)
{
    struct reading reading = {.event = PROXY_MORE};
    while (reading.event == PROXY_MORE && reading.taken < input.len) {
        struct slice piece = slice_upto(slice_from(input, reading.taken), size);
        const size_t offered = piece.len;
        reading.event = proxy_header_feed(&reading.header, &piece);
        ASSERT(reading.event != PROXY_MORE || piece.len == 0);
        reading.taken += offered - piece.len;
    }
    return reading;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct slice input = {(const char *)data, size};
    const struct reading whole = read_in_pieces(input, size);
    const struct reading split = read_in_pieces(input, 1 + size % 7);
    ASSERT(whole.event == split.event);
    if (whole.event != PROXY_WHOLE)
        return 0;
    ASSERT(whole.taken == split.taken && whole.header.names_client == split.header.names_client);
    ASSERT(ip_equal(&whole.header.client, &split.header.client));
    return 0;
}
