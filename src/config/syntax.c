/* libyaml's complaints are obscure, so these add the line, a caret and the likely cause. */
#include "document.h"

#include "secrets.h"

#include "linkd/base/utf8.h"

#include <ctype.h>

enum { EXCERPT_MAX = 160 };

unsigned line_of_offset(struct slice text, size_t offset)
{
    unsigned line = 1;
    for (size_t i = 0; i < MIN(offset, text.len); i++)
        line += text.at[i] == '\n';
    return line;
}

static struct slice line_at(struct slice text, size_t index)
{
    text = utf8_skip_mark(text);
    struct slice line = SLICE("");
    for (size_t i = 0; i <= index; i++)
        if (!slice_next(&text, '\n', &line))
            return SLICE("");
    return slice_before(line, '\r');
}

static bool has(struct slice line, const char *part)
{
    return slice_contains(line, slice_of(part));
}

static const char *likely_cause(const yaml_parser_t *parser, struct slice line)
{
    const char *context = parser->context ? parser->context : "";
    if (strstr(parser->problem, "tab") ||
        slice_starts_with(slice_from(line, parser->problem_mark.column), SLICE("\t")))
        return "indent with spaces, not tabs";
    if (slice_starts_with(line, SLICE("```")))
        return "remove the Markdown fence";
    if (strstr(context, "quoted scalar"))
        return strstr(parser->problem, "escape") ? "use single quotes around a backslash"
                                                 : "close the quote";
    if (strstr(context, "alias"))
        return "quote a value that starts with *";
    if (has(line, "[:") || has(line, "]:"))
        return "put quotes around an IPv6 address, as in \"[::1]:8000\"";
    if (strstr(context, "flow") && has(line, "${"))
        return "inside [ ] or { }, put quotes around a value that has ${NAME}";
    if (strstr(context, "flow"))
        return "close each [ and {, and inside them quote any value that has { } [ ] or a comma";
    if (has(line, " = ") || strstr(context, "simple key"))
        return "write each setting as `key: value`, with a space after the colon";
    return "check the indentation, and quote a value that has \": \" or starts with punctuation";
}

/* Each character stays in its column. */
static void excerpt(struct slice line, bool secret, char *out)
{
    secret = secret || has(line, "@") || has(line, "headers") || is_credential_name(line);
    const size_t colon = slice_find(line, ':');
    const size_t value_at = colon < line.len && !memchr(line.at, '=', colon) ? colon : 0;
    for (size_t i = 0; i < line.len; i++) {
        const unsigned char c = (unsigned char)line.at[i];
        if (secret && i >= value_at && (isalnum(c) || c > 0x7f))
            out[i] = '*';
        else
            out[i] = (char)(iscntrl(c) ? ' ' : c);
    }
    out[line.len] = '\0';
}

void describe_syntax_error(const yaml_parser_t *parser, const char *name, struct slice text,
                           bool secret, struct error *error)
{
    ASSERT(parser->error != YAML_MEMORY_ERROR);
    if (parser->error == YAML_READER_ERROR) {
        error_set(error, "%s:%u: invalid YAML: %s; save it as UTF-8 text", name,
                  line_of_offset(text, parser->problem_offset), parser->problem);
        return;
    }

    /* What was never finished is noticed only later, so the fault is where it began. */
    yaml_mark_t mark = parser->problem_mark;
    if (parser->context &&
        (strstr(parser->context, "simple key") ||
         (mark.line > parser->context_mark.line &&
          (strstr(parser->context, "flow") || strstr(parser->context, "quoted")))))
        mark = parser->context_mark;

    const struct slice line =
        parser->encoding == YAML_UTF8_ENCODING ? line_at(text, mark.line) : SLICE("");
    const char *cause = likely_cause(parser, line);
    if (line.len == 0 || line.len > EXCERPT_MAX) {
        error_set(error, "%s:%zu: invalid YAML at column %zu: %s; %s", name, mark.line + 1,
                  mark.column + 1, parser->problem, cause);
        return;
    }
    char shown[EXCERPT_MAX + 1];
    excerpt(line, secret, shown);
    error_set(error, "%s:%zu: invalid YAML: %s; %s\n  %s\n  %*s^", name, mark.line + 1,
              parser->problem, cause, shown, (int)MIN(mark.column, line.len), "");
}

void mention_invisible(struct slice text, struct error *error)
{
    static const char *const invisible[][2] = {{"\xC2\xA0", "a non-breaking space"},
                                               {"\xE2\x80\x8B", "a zero-width space"}};
    struct slice line;
    for (size_t number = 1; slice_next(&text, '\n', &line); number++) {
        for (size_t i = 0; i < COUNT_OF(invisible); i++) {
            if (!has(slice_before(line, '#'), invisible[i][0]))
                continue;
            const struct error first = *error;
            error_set(error, "%s\n  Line %zu has %s, which YAML takes for a letter.", first.text,
                      number, invisible[i][1]);
            return;
        }
    }
}
