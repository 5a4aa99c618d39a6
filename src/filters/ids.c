#include "ids.h"

#include <ctype.h>
#include <sys/random.h>

enum { ID_BYTES = 16, IDS_PER_DRAW = 256, MAX_REQUEST_ID = 128 };

/* A traceparent: version, trace id, parent id and flags. */
static const struct slice shape =
    SLICE_INIT("00-00000000000000000000000000000000-0000000000000000-00");
enum { TRACE_AT = 3, TRACE_LEN = 32, PARENT_AT = 36, PARENT_LEN = 16 };

/* Every client sees its own id, which must tell it nothing of another's. So they are the kernel's
 * random bytes, drawn many at a time. A loop blocks all signals, so none cuts a draw short. */
static const uint8_t *take_random_bytes(void)
{
    static _Thread_local uint8_t drawn[IDS_PER_DRAW][ID_BYTES];
    static _Thread_local size_t left;
    if (left == 0) {
        const ssize_t got = getrandom(drawn, sizeof drawn, 0);
        ASSERT(got == sizeof drawn);
        left = IDS_PER_DRAW;
    }
    return drawn[--left];
}

struct slice request_id_make(struct arena *arena)
{
    const uint8_t *bytes = take_random_bytes();
    const size_t len = (size_t)2 * ID_BYTES;
    char *text = arena_text(arena, len);
    for (size_t i = 0; i < ID_BYTES; i++) {
        text[2 * i] = hex_digit(bytes[i] >> 4);
        text[2 * i + 1] = hex_digit(bytes[i]);
    }
    return (struct slice){text, len};
}

bool request_id_is_safe(struct slice id)
{
    const struct slice marks = SLICE("-_.:=+/@");
    if (id.len == 0 || id.len > MAX_REQUEST_ID)
        return false;
    for (size_t i = 0; i < id.len; i++)
        if (!isalnum((unsigned char)id.at[i]) && !slice_has(marks, id.at[i]))
            return false;
    return true;
}

static bool is_zero(struct slice traceparent, size_t at, size_t len)
{
    return memcmp(traceparent.at + at, shape.at + at, len) == 0;
}

bool traceparent_is_valid(struct slice traceparent)
{
    if (traceparent.len < shape.len || slice_starts_with(traceparent, SLICE("ff")))
        return false;
    for (size_t i = 0; i < shape.len; i++) {
        const char c = traceparent.at[i];
        if (shape.at[i] == '-' ? c != '-' : hex_value(c) < 0 || c != ascii_lower(c))
            return false;
    }
    /* A later version may add fields. */
    const bool ends_well = traceparent.len == shape.len ||
                           (!is_zero(traceparent, 0, 2) && traceparent.at[shape.len] == '-');
    return ends_well && !is_zero(traceparent, TRACE_AT, TRACE_LEN) &&
           !is_zero(traceparent, PARENT_AT, PARENT_LEN);
}

struct slice traceparent_trace_id(struct slice traceparent)
{
    return (struct slice){traceparent.at + TRACE_AT, TRACE_LEN};
}
