/* Each message has one field, which is too little to need a library for protocol buffers. */
#include "grpc_health.h"

#include <arpa/inet.h>

/* A flag for compression, and then the message's length. */
#define PREFIX_SIZE 5

#define SERVICE_FIELD SLICE("\x0a")      /* field 1, with a length */
#define STATUS_SERVING SLICE("\x08\x01") /* field 1, the number 1 */

/* Seven bits at a time, the lowest first. */
static void append_varint(struct chain *out, size_t number)
{
    for (; number > 0x7f; number >>= 7)
        *chain_extend(out, 1) = (char)(number | 0x80);
    *chain_extend(out, 1) = (char)number;
}

void grpc_health_ask(struct chain *out, struct slice service)
{
    struct chain message = {.store = out->store};
    if (service.len > 0) {
        chain_append(&message, SERVICE_FIELD);
        append_varint(&message, service.len);
        chain_append(&message, service);
    }
    const uint32_t len = htonl((uint32_t)message.len);
    char *prefix = chain_extend(out, PREFIX_SIZE);
    prefix[0] = 0;
    memcpy(prefix + 1, &len, sizeof len);
    chain_move(out, &message);
}

/* Encoders write fields in the order of their numbers, so any that are added will follow it. */
bool grpc_health_is_serving(struct slice response)
{
    return slice_starts_with(slice_from(response, PREFIX_SIZE), STATUS_SERVING);
}
