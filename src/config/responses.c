/* A route's `respond` and `fallback`. */
#include "reader.h"

bool response_has_content(const void *section)
{
    const unsigned status = ((const struct fixed_response *)section)->status;
    return status != 204 && status != 205 && status != 304;
}

bool response_has_text(const void *section)
{
    return response_has_content(section) && !((const struct fixed_response *)section)->file;
}

static const char *type_by_ending(const char *file, const char *otherwise)
{
    static const struct name_value types[] = {
        {".html", "text/html; charset=utf-8"},
        {".htm", "text/html; charset=utf-8"},
        {".css", "text/css; charset=utf-8"},
        {".js", "text/javascript; charset=utf-8"},
        {".json", "application/json"},
        {".xml", "application/xml"},
        {".svg", "image/svg+xml"},
        {".png", "image/png"},
        {".jpg", "image/jpeg"},
        {".gif", "image/gif"},
        {".ico", "image/vnd.microsoft.icon"},
        {".pdf", "application/pdf"},
    };
    const struct slice ending = slice_of(strrchr(file, '.'));
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (slice_equal_nocase(ending, slice_of(types[i].name)))
            return types[i].value;
    return otherwise;
}

/* Routes that name one file share one copy. */
static bool read_content(struct reader *reader, struct fixed_response *response)
{
    const struct origin *origin = ORIGIN(reader, response->file);
    struct error why;
    const struct config_file *file = config_files_read(reader->files, response->file, &why);
    if (!file)
        return refuse_at(reader, origin, "%s", why.text);
    if (file->text.len > MIB)
        return refuse_at(reader, origin, "%s has %zu bytes; expected at most 1MiB", file->path,
                         file->text.len);

    const struct slice key =
        ARENA_JOIN(&reader->scratch, SLICE("content of "), slice_of(file->path));
    const char *kept = table_get(&reader->shared, key);
    if (!kept) {
        kept = arena_copy(&reader->config->arena, file->text).at;
        table_put(&reader->shared, key, (void *)kept);
    }
    response->content = (struct slice){kept, file->text.len};
    return true;
}

bool finish_fixed_response(struct reader *reader, const struct origin *origin, void *section)
{
    (void)origin;
    struct fixed_response *response = section;
    response->content = slice_of(response->body);
    if (!response->file)
        return true;
    if (!ORIGIN(reader, response->type))
        response->type = type_by_ending(response->file, response->type);
    return read_content(reader, response);
}
