#include "values.h"

#include "linkd/config/config.h"

#include <ctype.h>
#include <inttypes.h>

struct unit {
    const char *name;
    uint64_t size;
};

#define GIB ((uint64_t)1024 * MIB)

/* clang-format off */
static const struct unit time_units[] = {
    {"h", HOUR}, {"m", MINUTE}, {"s", SECOND}, {"ms", MILLISECOND}, {0},
};

/* Sizes are printed in the first four. */
static const struct unit size_units[] = {
    {"GiB", GIB}, {"MiB", MIB}, {"KiB", KIB}, {"B", 1}, {"", 1},
    {"GB", 1000000000}, {"MB", 1000000}, {"KB", 1000}, {"G", GIB}, {"M", MIB}, {"K", KIB}, {0},
};
/* clang-format on */

static bool is_word(struct slice text, const char *word)
{
    return slice_equal_nocase(text, slice_of(word));
}

bool means_off(struct slice text)
{
    return is_word(text, "off") || is_word(text, "false") || is_word(text, "no");
}

bool means_on(struct slice text)
{
    return is_word(text, "on") || is_word(text, "true") || is_word(text, "yes");
}

bool has_control(struct slice text)
{
    for (size_t i = 0; i < text.len; i++)
        if (iscntrl((unsigned char)text.at[i]))
            return true;
    return false;
}

struct slice path_resolve(const struct scalar *in, struct slice path)
{
    if (slice_starts_with(path, SLICE("/")))
        return arena_copy(in->scratch, path);
    while (slice_starts_with(path, SLICE("./")))
        path = slice_from(path, 2);
    return ARENA_JOIN(in->scratch, slice_of(in->folder), path);
}

static struct slice take_digits(struct slice *rest)
{
    size_t len = 0;
    while (len < rest->len && isdigit((unsigned char)rest->at[len]))
        len++;
    const struct slice digits = slice_upto(*rest, len);
    *rest = slice_from(*rest, len);
    return digits;
}

/* A number, perhaps with a fraction, and a unit. What overflows comes to UINT64_MAX. */
static fault parse_quantity(struct slice text, const struct unit *unit, uint64_t *value)
{
    if (slice_starts_with(text, SLICE("-")))
        return "is negative";
    const struct slice whole = take_digits(&text);
    struct slice fraction = SLICE("");
    if (slice_starts_with(text, SLICE("."))) {
        text = slice_from(text, 1);
        fraction = take_digits(&text);
    }
    if (whole.len + fraction.len == 0)
        return "is not a number";

    text = slice_trim(text);
    while (unit->name && !is_word(text, unit->name))
        unit++;
    if (!unit->name)
        return text.len ? "has an unknown unit" : "has no unit";

    uint64_t part = 0, count = 0;
    for (size_t i = fraction.len; i-- > 0;)
        part = (part + (uint64_t)(fraction.at[i] - '0') * unit->size) / 10;
    if ((whole.len && !slice_to_u64(whole, &count)) ||
        __builtin_mul_overflow(count, unit->size, value) ||
        __builtin_add_overflow(*value, part, value))
        *value = UINT64_MAX;
    return NULL;
}

bool config_parse_duration(struct slice text, nanos *duration)
{
    uint64_t value;
    if (parse_quantity(slice_trim(text), time_units, &value) || value > DURATION_MAX)
        return false;
    *duration = (nanos)value;
    return true;
}

static fault parse_number(const struct key *key, struct slice text, uint64_t *value)
{
    fault found = NULL;
    if (key->type->kind != KIND_COUNT) {
        found = parse_quantity(text, key->type->kind == KIND_SIZE ? size_units : time_units, value);
    } else {
        const struct slice digits = take_digits(&text);
        if (digits.len == 0 || text.len > 0)
            found = "is not a whole number";
        else if (!slice_to_u64(digits, value))
            *value = UINT64_MAX;
    }
    if (found)
        return found;
    if (*value < key->least)
        return "is too small";
    if (*value > key->most)
        return "is too large";
    return key->flags & WHOLE_SECONDS && *value % SECOND ? "has a fraction of a second" : NULL;
}

static fault parse_word(const char *const *words, struct slice text, unsigned *value)
{
    for (*value = 0; words[*value]; ++*value)
        if (is_word(text, words[*value]) || (means_on(text) && means_on(slice_of(words[*value]))) ||
            (means_off(text) && means_off(slice_of(words[*value]))))
            return NULL;
    return "is not allowed";
}

static fault parse_address(const struct scalar *in, struct slice text, struct address *address)
{
    uint64_t port;
    if (has_control(text))
        return "has a control character";
    if (slice_to_u64(text, &port))
        text = ARENA_JOIN(in->scratch, SLICE("127.0.0.1:"), text);

    const struct slice scheme = SLICE("unix:");
    if (slice_starts_with_nocase(text, scheme) && text.len > scheme.len) {
        text = ARENA_JOIN(in->scratch, scheme, path_resolve(in, slice_from(text, scheme.len)));
        return address_parse(text, address) ? NULL : "is too long a path for a socket";
    }
    if (!address_parse(text, address))
        return "is not an IP address and a port";
    return address_port(address) ? NULL : "has port 0";
}

static fault parse_text(const struct key *key, struct scalar *in, struct arena *arena,
                        const char **value)
{
    const fault found = key->type->normalise(in);
    if (!found)
        *value = arena_copy(arena, in->text).at;
    return found;
}

bool value_is_auto(const struct key *key, struct slice text)
{
    return key->flags & AUTO && is_word(slice_trim(text), "auto");
}

fault value_parse(const struct key *key, struct scalar *in, struct arena *arena, void *value)
{
    const struct slice text = slice_trim(in->text);
    const bool is_off = key->flags & MAY_BE_OFF && means_off(text);
    uint64_t number = 0;
    fault found = NULL;

    switch (key->type->kind) {
    case KIND_BOOLEAN:
        *(bool *)value = means_on(text);
        return means_on(text) || means_off(text) ? NULL : "is not allowed";
    case KIND_COUNT:
        if (!value_is_auto(key, text))
            found = parse_number(key, text, &number);
        else if ((key->flags & AUTO_COUNT) == AUTO_COUNT)
            number = COUNT_AUTO;
        *(unsigned *)value = (unsigned)number;
        return found;
    case KIND_DURATION:
        found = is_off || value_is_auto(key, text) ? NULL : parse_number(key, text, &number);
        *(nanos *)value = is_off ? NEVER : (nanos)number;
        return found;
    case KIND_SIZE:
        found = is_off || value_is_auto(key, text) ? NULL : parse_number(key, text, &number);
        *(uint64_t *)value = is_off ? UNLIMITED : number;
        return found;
    case KIND_WORD:
        return parse_word(key->type->words, text, value);
    case KIND_ADDRESS:
        return parse_address(in, text, value);
    default:
        ASSERT(key->type->kind == KIND_TEXT);
        return is_off ? NULL : parse_text(key, in, arena, value);
    }
}

static const char *format_duration(uint64_t value, struct arena *arena)
{
    if (value == 0 || value == MINUTE)
        return value ? "60s" : "0s";
    for (const struct unit *unit = time_units; unit->name; unit++)
        if (value % unit->size == 0)
            return arena_printf(arena, "%" PRIu64 "%s", value / unit->size, unit->name).at;

    struct slice text =
        arena_printf(arena, "%" PRIu64 ".%06" PRIu64, value / MILLISECOND, value % MILLISECOND);
    while (text.at[text.len - 1] == '0')
        text.len--;
    return ARENA_JOIN(arena, text, SLICE("ms")).at;
}

static const char *format_number(enum kind kind, uint64_t value, struct arena *arena)
{
    if (kind == KIND_COUNT)
        return arena_printf(arena, "%" PRIu64, value).at;
    if (kind == KIND_DURATION)
        return value == NEVER ? "off" : format_duration(value, arena);
    if (value == UNLIMITED)
        return "off";
    const struct unit *unit = size_units;
    while (unit->size > 1 && (value == 0 || value % unit->size))
        unit++;
    return arena_printf(arena, "%" PRIu64 "%s", value / unit->size, unit->name).at;
}

const char *value_format(const struct key *key, const void *value, struct arena *arena)
{
    struct address_text address;
    switch (key->type->kind) {
    case KIND_BOOLEAN:
        return *(const bool *)value ? "true" : "false";
    case KIND_COUNT:
        if ((key->flags & AUTO_COUNT) == AUTO_COUNT && *(const unsigned *)value == COUNT_AUTO)
            return "auto";
        return format_number(KIND_COUNT, *(const unsigned *)value, arena);
    case KIND_DURATION:
    case KIND_SIZE:
        /* An `auto` that comes to no one number is left at zero. */
        if (key->flags & AUTO && *(const uint64_t *)value < key->least)
            return "auto";
        return format_number(key->type->kind, *(const uint64_t *)value, arena);
    case KIND_WORD:
        return key->type->words[*(const unsigned *)value];
    case KIND_ADDRESS:
        return arena_copy(arena, address_format(value, &address)).at;
    default:
        ASSERT(key->type->kind == KIND_TEXT);
        if (!*(const char *const *)value && key->flags & MAY_BE_OFF)
            return "off";
        return *(const char *const *)value;
    }
}

static const char *list_words(const char *const *words, struct arena *arena)
{
    const char *text = words[0];
    for (size_t i = 1; words[i]; i++)
        text = arena_printf(arena, "%s%s%s", text, words[i + 1] ? ", " : " or ", words[i]).at;
    return text;
}

const char *value_expected(const struct key *key, struct arena *arena)
{
    const struct type *type = key->type;
    const char *text = type->kind == KIND_WORD ? list_words(type->words, arena) : type->expected;
    if (key->flags & WHOLE_SECONDS)
        text = "whole seconds";
    if (key->most) {
        const char *least = format_number(type->kind, key->least, arena);
        const char *most = format_number(type->kind, key->most, arena);
        text = arena_printf(arena, "%s from %s to %s", text, least, most).at;
    }
    if (key->flags & AUTO)
        return arena_printf(arena, "%s, or auto", text).at;
    if (key->flags & MAY_BE_OFF || key->shape == SHAPE_OPTIONAL)
        return arena_printf(arena, "%s, or off", text).at;
    return text;
}
