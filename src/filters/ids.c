#include "ids.h"

#include "linkd/base/random.h"

#include <ctype.h>

#define MAX_REQUEST_ID 128

/* A traceparent: version, trace id, parent id and flags. linkd records no span, and marks its own
 * as sampled because most tracers would otherwise record nothing behind it. */
static const struct slice shape =
    SLICE_INIT("00-00000000000000000000000000000000-0000000000000000-01");
enum { TRACE_AT = 3, TRACE_LEN = 32, PARENT_AT = 36, PARENT_LEN = 16 };

/* `len` is a multiple of 16. */
static void write_random_digits(char *out, size_t len)
{
    for (size_t done = 0; done < len; done += 16) {
        uint64_t bits = random_u64();
        for (size_t i = 0; i < 16; i++, bits >>= 4)
            out[done + i] = hex_digit(bits);
    }
}

struct slice request_id_make(struct arena *arena)
{
    const size_t len = 32;
    char *text = arena_text(arena, len);
    write_random_digits(text, len);
    return (struct slice){text, len};
}

bool request_id_is_tame(struct slice id)
{
    const struct slice marks = SLICE("-_.:=+/@");
    if (id.len == 0 || id.len > MAX_REQUEST_ID)
        return false;
    for (size_t i = 0; i < id.len; i++)
        if (!isalnum((unsigned char)id.at[i]) && !slice_has(marks, id.at[i]))
            return false;
    return true;
}

struct slice traceparent_make(struct arena *arena)
{
    char *text = memcpy(arena_text(arena, shape.len), shape.at, shape.len);
    write_random_digits(text + TRACE_AT, TRACE_LEN);
    write_random_digits(text + PARENT_AT, PARENT_LEN);
    return (struct slice){text, shape.len};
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
