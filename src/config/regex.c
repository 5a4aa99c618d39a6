/* PCRE2's own match limit starts afresh at each place in the text where a match may begin, and does
 * not count the characters that one repeat scans. So the work is counted here, by its callouts. */
#include "linkd/config/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>

/* For one request: a few milliseconds' worth, and a dozen passes over the longest default head. */
enum { MAX_STEPS = 1000000, MAX_HEAP_KIB = 4096 };

struct regex {
    const pcre2_code *strict, *lax;
};

struct match_memory {
    pcre2_match_context *context;
    pcre2_match_data *data;
};

const char *regex_library_version(void)
{
    static char version[64];
    ASSERT(pcre2_config(PCRE2_CONFIG_VERSION, NULL) <= (int)sizeof version);
    pcre2_config(PCRE2_CONFIG_VERSION, version);
    return version;
}

static void *take(PCRE2_SIZE size, void *arena)
{
    return arena_alloc(arena, size);
}

static void leave(void *memory, void *arena)
{
    (void)memory, (void)arena;
}

static const pcre2_code *compile(struct slice text, uint32_t options,
                                 pcre2_compile_context *context, struct error *error)
{
    int code;
    PCRE2_SIZE offset;
    options |= PCRE2_DOTALL | PCRE2_NEVER_UTF | PCRE2_AUTO_CALLOUT;
    const pcre2_code *compiled =
        pcre2_compile((PCRE2_SPTR)text.at, text.len, options, &code, &offset, context);
    if (!compiled) {
        PCRE2_UCHAR message[256];
        pcre2_get_error_message(code, message, sizeof message);
        error_set(error, "%s, at offset %zu", (const char *)message, offset);
    }
    return compiled;
}

const struct regex *regex_compile(struct slice text, struct arena *arena, struct error *error)
{
    pcre2_compile_context *context =
        pcre2_compile_context_create(pcre2_general_context_create(take, leave, arena));
    struct regex *regex = ARENA_NEW(arena, struct regex);
    regex->strict = compile(text, PCRE2_DOLLAR_ENDONLY, context, error);
    regex->lax = regex->strict ? compile(text, PCRE2_CASELESS, context, error) : NULL;
    return regex->lax ? regex : NULL;
}

static int count_step(pcre2_callout_block *block, void *context)
{
    struct matcher *matcher = context;
    const size_t from = matcher->position, to = block->current_position;
    matcher->steps += 1 + (to > from ? to - from : 0);
    matcher->position = to;
    return matcher->steps > MAX_STEPS ? PCRE2_ERROR_CALLOUT : 0;
}

static struct match_memory *make_memory(struct matcher *matcher)
{
    struct match_memory *memory = xmalloc(sizeof *memory);
    *memory =
        (struct match_memory){pcre2_match_context_create(NULL), pcre2_match_data_create(1, NULL)};
    ASSERT(memory->context && memory->data);
    pcre2_set_callout(memory->context, count_step, matcher);
    pcre2_set_match_limit(memory->context, MAX_STEPS);
    pcre2_set_heap_limit(memory->context, MAX_HEAP_KIB);
    return memory;
}

static bool run(const pcre2_code *code, struct slice text, struct matcher *matcher)
{
    if (matcher->has_given_up)
        return false;
    if (!matcher->memory)
        matcher->memory = make_memory(matcher);
    matcher->position = text.len; /* the search for a first character is too quick to count */
    const int result = pcre2_match(code, (PCRE2_SPTR)text.at, text.len, 0, 0, matcher->memory->data,
                                   matcher->memory->context);
    matcher->has_given_up = result < 0 && result != PCRE2_ERROR_NOMATCH;
    return result >= 0;
}

bool regex_matches(const struct regex *regex, struct slice text, bool is_lax,
                   struct matcher *matcher)
{
    return run(regex->strict, text, matcher) || (is_lax && run(regex->lax, text, matcher));
}

void matcher_free(struct matcher *matcher)
{
    if (!matcher->memory)
        return;
    pcre2_match_data_free(matcher->memory->data);
    pcre2_match_context_free(matcher->memory->context);
    free(matcher->memory);
}
