#include "lines.h"

#include "linkd/base/utf8.h"
#include "linkd/config/config.h"

static struct slice take_line(struct slice *text)
{
    const struct slice line = slice_upto(*text, strcspn(text->at, "\r\n"));
    const bool has_both = slice_starts_with(slice_from(*text, line.len), SLICE("\r\n"));
    *text = slice_from(*text, line.len + 1 + has_both);
    return slice_trim(utf8_skip_mark(line)); /* files that were joined have a mark each */
}

bool lines_read(const char *key, const char *file, struct arena *arena, line_reader *read,
                void *object, struct error *error)
{
    struct slice text;
    struct error cause;
    if (!config_read(file, arena, &text, &cause))
        return error_set(error, "%s: %s", key, cause.text);
    if (slice_has(text, '\0'))
        return error_set(error, "%s: %s:1: has NUL bytes; save it as UTF-8", key, file);

    for (unsigned number = 1; text.len; number++) {
        const struct slice line = take_line(&text);
        if (line.len && line.at[0] != '#' && !read(object, line, number, &cause))
            return error_set(error, "%s: %s:%u: %s", key, file, number, cause.text);
    }
    return true;
}
