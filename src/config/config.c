#include "linkd/config/config.h"

#include "reader.h"

#include "linkd/base/machine.h"

#include <stdlib.h>

void reader_start(struct reader *reader, const char *file, struct error *error)
{
    *reader = (struct reader){.config = xcalloc(1, sizeof(struct config)),
                              .error = error,
                              .cpus = machine_cpus(),
                              .environment_room = DOCUMENT_MAX_TEXT};
    reader->folder = folder_of(file, &reader->scratch);
    reader->config->file = arena_strdup(&reader->config->arena, file);
}

/* The router holds a route's path once for each of its hosts, even where routes share the list. */
static bool count_hosts(struct reader *reader)
{
    enum { SEGMENTS_PER_VALUE = 4 };
    for (size_t i = 0; i < reader->config->routes.count; i++) {
        const struct route_settings *route = &reader->config->routes.items[i];
        size_t segments = 0;
        for (const char *at = route->path; *at; at++)
            segments += *at == '/';
        const size_t count = route->host.count * howmany(segments, SEGMENTS_PER_VALUE);
        const struct document_source source = {.name = route->position.file};
        if (!count_values(reader, count,
                          &(struct origin){.source = &source, .line = route->position.line}))
            return false;
    }
    return true;
}

struct config *reader_finish(struct reader *reader, const struct node *root,
                             const struct node *overrides)
{
    const bool valid = root && read_config(reader, root) && count_hosts(reader) &&
                       check_log_fields(reader) && check_listeners(reader) &&
                       resolve_pools(reader, root, overrides) && link_routes(reader) &&
                       name_routes(reader);
    table_free(&reader->shared);
    table_free(&reader->libcurl_pools);
    arena_free(&reader->scratch);
    if (!valid) {
        config_free(reader->config);
        return NULL;
    }
    resolve_trusted_proxies(reader->config);
    choose_loops(reader->config, reader->cpus);
    resolve_connections(reader->config);
    return reader->config;
}

static bool is_about(const struct error *error, const char *name)
{
    return slice_starts_with(slice_of(error->text), slice_of(name)) &&
           error->text[strlen(name)] == ':';
}

struct config *config_load(struct config_files *files, struct slice pools, struct error *error)
{
    /* The remote document may not read this process's environment. */
    static const struct document_source remote = {"pools_from", .uses_environment = false};

    struct reader reader;
    reader_start(&reader, files->main, error);
    reader.files = files;
    const struct node *root = load_files(&reader), *overrides = NULL;
    if (root && pools.len)
        overrides = document_load(&remote, pools, &(struct extent){0}, &reader.scratch, error);
    struct config *config =
        reader_finish(&reader, pools.len && !overrides ? NULL : root, overrides);
    files->is_sealed = true;
    if (config)
        return config;

    if (is_about(error, remote.name))
        mention_invisible(pools, error);
    for (const struct config_file *file = files->files; file; file = file->next)
        if (is_about(error, file->path))
            mention_invisible(file->text, error);
    return NULL;
}

struct config *config_parse(const char *file, struct slice text, struct slice pools,
                            struct error *error)
{
    struct config_files *files = config_files_create(file);
    files->is_sealed = true;
    config_files_note(files, file)->text = text.len ? text : SLICE("");
    struct config *config = config_load(files, pools, error);
    config_files_free(files);
    return config;
}

void config_free(struct config *config)
{
    if (!config)
        return;
    table_free(&config->origins);
    arena_free(&config->arena);
    free(config);
}
