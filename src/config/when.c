/* A route's `when`. */
#include "reader.h"

#include "values.h"

#include "linkd/config/regex.h"
#include "linkd/http/headers.h"

#include <stdlib.h>

enum { MAX_CONDITIONS = 16, TEXT_MAX_BYTES = 1024 };

static fault normalise_cookie_name(struct scalar *in)
{
    return is_token(in->text) ? label_type.normalise(in) : "is not a cookie's name";
}

static fault normalise_wanted_value(struct scalar *in)
{
    in->text = slice_trim(in->text);
    if (in->text.len > TEXT_MAX_BYTES)
        return "is too long";
    return has_control(in->text) ? "has a control character" : NULL;
}

static fault normalise_regex(struct scalar *in)
{
    if (slice_starts_with(in->text, SLICE("~ ")) || slice_starts_with(in->text, SLICE("~* ")))
        return "starts with nginx's ~, which is not needed (for ~*, start with (?i))";
    const fault found = normalise_wanted_value(in);
    return found || in->text.len ? found : "is empty";
}

const struct type cookie_name_type = {TEXT_TYPE(normalise_cookie_name, "a cookie's name")};
const struct type wanted_value_type = {TEXT_TYPE(normalise_wanted_value, "one line of up to 1KiB")};
const struct type regex_type = {
    TEXT_TYPE(normalise_regex, "a PCRE2 pattern of up to 1KiB, in single quotes")};

static int by_text(const void *a, const void *b)
{
    return strcmp(((const struct slice *)a)->at, ((const struct slice *)b)->at);
}

/* One line for each condition, in order. */
static const char *spell_conditions(struct reader *reader, const struct when_settings *when)
{
    const struct name_values *lists[] = {&when->headers, &when->cookies, &when->query};
    struct arena scratch = {0};
    struct slice lines[MAX_CONDITIONS];
    size_t count = 0;
    for (size_t list = 0; list < COUNT_OF(lists); list++) {
        for (size_t i = 0; i < lists[list]->count; i++) {
            const struct name_value *pair = &lists[list]->items[i];
            const char *name = lists[list] == &when->headers
                                   ? arena_copy_lower(&scratch, slice_of(pair->name)).at
                                   : pair->name;
            lines[count++] = arena_printf(&scratch, "%zu\t%s\t%s\n", list, name, pair->value);
        }
    }
    if (when->path)
        lines[count++] = arena_printf(&scratch, "path\t%s\n", when->path);
    qsort(lines, count, sizeof *lines, by_text);
    const char *text = arena_join(&reader->config->arena, lines, count).at;
    arena_free(&scratch);
    return text;
}

bool finish_when(struct reader *reader, const struct origin *origin, void *section)
{
    enum { BYTES_PER_VALUE = 4 }; /* each alias of it is spelled and compiled anew */
    struct when_settings *when = section;
    const size_t count =
        when->headers.count + when->cookies.count + when->query.count + (when->path != NULL);
    if (count == 0 || count > MAX_CONDITIONS)
        return refuse_at(reader, origin,
                         "has %zu conditions; expected from 1 to %d, among headers, cookies, "
                         "query and path",
                         count, MAX_CONDITIONS);
    when->count = (unsigned)count;
    when->text = spell_conditions(reader, when);
    if (!count_values(reader, strlen(when->text) / BYTES_PER_VALUE, origin))
        return false;
    if (!when->path)
        return true;

    struct error why;
    const struct origin *path = ORIGIN(reader, when->path);
    when->regex = regex_compile(slice_of(when->path), &reader->config->arena, &why);
    return when->regex ||
           refuse_at(reader, path, "%s does not compile: %s; expected %s, as '\\.php$'",
                     written_at(reader, path), why.text, regex_type.expected);
}
