#include "wording.h"

#include <ctype.h>
#include <stdio.h>

enum { QUOTED_MAX = 80, COMPARED_MAX = 64, SLIPS_MAX = 3 };

struct slice clipped(struct slice text, size_t most)
{
    while (most > 0 && most < text.len && (text.at[most] & 0xC0) == 0x80)
        most--;
    return slice_upto(text, most);
}

/* If `text` starts with a character that must be escaped, its length in bytes. These are the
 * controls, and what YAML takes for a line break or refuses. */
static size_t unprintable(struct slice text, unsigned *code)
{
    const unsigned char *at = (const unsigned char *)text.at;
    if (at[0] < 0x80) {
        *code = at[0];
        return iscntrl(at[0]) ? 1 : 0;
    }
    if (at[0] == 0xC2 && text.len >= 2) {
        *code = at[1];
        return *code < 0xA0 ? 2 : 0;
    }
    if ((at[0] & 0xF0) != 0xE0 || text.len < 3)
        return 0;
    *code = (at[0] & 0x0FU) << 12 | (at[1] & 0x3FU) << 6 | (at[2] & 0x3FU);
    return *code == 0x2028 || *code == 0x2029 || *code == 0xFEFF || *code >= 0xFFFE ? 3 : 0;
}

static const char *in_quotes(struct arena *arena, struct slice text, const char *suffix)
{
    char *const start = arena_text(arena, strlen("\\u0000") * text.len + strlen(suffix) + 3);
    char *end = stpcpy(start, "\"");
    while (text.len) {
        unsigned code = 0;
        const size_t escaped = unprintable(text, &code);
        if (text.at[0] == '\n') {
            end = stpcpy(end, "\\n");
        } else if (escaped) {
            end += sprintf(end, "\\u%04X", code);
        } else {
            if (text.at[0] == '"' || text.at[0] == '\\')
                *end++ = '\\';
            *end++ = text.at[0];
        }
        text = slice_from(text, MAX(escaped, 1));
    }
    stpcpy(stpcpy(end, suffix), "\"");
    return start;
}

static bool needs_quotes(struct slice text)
{
    if (text.len == 0 || !(isalnum((unsigned char)text.at[0]) || text.at[0] == '/') ||
        text.at[text.len - 1] == ':' || slice_equal_nocase(text, SLICE("null")))
        return true;
    for (size_t i = 0; i < text.len; i++)
        if (!isalnum((unsigned char)text.at[i]) && !strchr("_-./:*", text.at[i]))
            return true;
    return false;
}

const char *yaml_scalar(struct arena *arena, struct slice text)
{
    return needs_quotes(text) ? in_quotes(arena, text, "") : arena_copy(arena, text).at;
}

const char *quoted(struct arena *arena, struct slice text)
{
    return in_quotes(arena, clipped(text, QUOTED_MAX), text.len > QUOTED_MAX ? "..." : "");
}

static bool same_letter(char a, char b)
{
    return ascii_lower(a) == ascii_lower(b);
}

size_t edit_distance(struct slice a, struct slice b)
{
    a = slice_upto(a, COMPARED_MAX);
    b = slice_upto(b, COMPARED_MAX);
    size_t cost[COMPARED_MAX + 1][COMPARED_MAX + 1]; /* between the first i and j letters */
    for (size_t j = 0; j <= b.len; j++)
        cost[0][j] = j;
    for (size_t i = 1; i <= a.len; i++) {
        cost[i][0] = i;
        for (size_t j = 1; j <= b.len; j++) {
            size_t least = cost[i - 1][j - 1] + !same_letter(a.at[i - 1], b.at[j - 1]);
            if (i > 1 && j > 1 && same_letter(a.at[i - 1], b.at[j - 2]) &&
                same_letter(a.at[i - 2], b.at[j - 1]))
                least = MIN(least, cost[i - 2][j - 2] + 1);
            cost[i][j] = MIN(least, MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
        }
    }
    return cost[a.len][b.len];
}

/* Whether `word` is among the parts of a choice such as `connect_timeout`. */
static bool is_part_of(struct slice word, struct slice choice)
{
    for (struct slice part; slice_next(&choice, '_', &part);)
        if (slice_equal_nocase(part, word))
            return true;
    return false;
}

void choices_offer(struct choices *choices, const char *choice)
{
    /* A near miss has one typo for every three letters at most, or leaves out whole words. */
    const struct slice word = choices->word;
    const size_t most = MIN(MAX(word.len / 3, 1), SLIPS_MAX);
    const size_t distance = edit_distance(word, slice_of(choice));
    const bool is_near = distance <= most && distance < word.len;
    const size_t rank = is_near ? distance : most + distance;
    if ((is_near || is_part_of(word, slice_of(choice))) &&
        (!choices->nearest || rank < choices->rank)) {
        choices->nearest = choice;
        choices->rank = rank;
    }

    const size_t used = strlen(choices->listed);
    if (used + strlen(", ") + strlen(choice) >= sizeof choices->listed)
        choices->is_cut = true;
    else if (!choices->is_cut)
        stpcpy(stpcpy(choices->listed + used, used ? ", " : ""), choice);
    choices->count++;
}

const char *choices_advice(const struct choices *choices, struct arena *arena, const char *noun)
{
    if (choices->count == 0)
        return arena_printf(arena, "the file has no %s", noun).at;
    const char *more = choices->is_cut ? ", ..." : "";
    if (!choices->nearest)
        return arena_printf(arena, "known %s: %s%s", noun, choices->listed, more).at;
    return arena_printf(arena, "did you mean \"%s\"? Known %s: %s%s", choices->nearest, noun,
                        choices->listed, more)
        .at;
}
