#include "linkd/config/config.h"

#include "reader.h"

#include "linkd/base/chain.h"
#include "linkd/base/machine.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

static bool read_all(int fd, const char *file, struct chain *bytes, struct error *error)
{
    char buffer[16 * KIB];
    for (ssize_t len; (len = read(fd, buffer, sizeof buffer)) != 0;) {
        if (len < 0 && errno != EINTR)
            return error_set(error, "%s: can't be read: %m", file);
        chain_append(bytes, (struct slice){buffer, (size_t)MAX(len, 0)});
        if (bytes->len > CONFIG_MAX_BYTES)
            return error_set(error, "%s:1: too large: the limit is %zu MiB", file,
                             CONFIG_MAX_BYTES / MIB);
    }
    return true;
}

bool config_read(const char *file, struct arena *arena, struct slice *text, struct error *error)
{
    const int fd = open(file, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_set(error, "%s: can't be opened: %m", file);
    struct chain bytes = {0};
    const bool whole = read_all(fd, file, &bytes, error);
    close(fd);
    if (whole)
        *text = chain_take_text(&bytes, arena);
    chain_clear(&bytes);
    return whole;
}

/* Symbolic links stay as they are, so that a swapped one takes effect at the next reload. */
static const char *folder_of(const char *file, struct arena *arena)
{
    struct slice path = slice_of(file);
    while (path.len && path.at[path.len - 1] != '/')
        path.len--;
    while (slice_starts_with(path, SLICE("./")))
        path = slice_from(path, 2);

    char here[PATH_MAX];
    if (slice_starts_with(path, SLICE("/")) || !getcwd(here, sizeof here))
        return arena_copy(arena, path).at;
    return ARENA_JOIN(arena, slice_of(here), slice_of(here[1] ? "/" : ""), path).at;
}

static void reader_start(struct reader *reader, const char *file, struct error *error)
{
    *reader = (struct reader){.config = xcalloc(1, sizeof(struct config)),
                              .error = error,
                              .cpus = machine_cpus(),
                              .environment_room = DOCUMENT_MAX_TEXT};
    reader->folder = folder_of(file, &reader->scratch);
    reader->config->file = arena_strdup(&reader->config->arena, file);
}

/* `root` is NULL if the documents could not be loaded. */
static struct config *reader_finish(struct reader *reader, const struct node *root,
                                    const struct node *overrides)
{
    const bool valid = root && read_config(reader, root) && check_listeners(reader) &&
                       settle_pools(reader, root, overrides) && link_routes(reader) &&
                       name_routes(reader);
    arena_free(&reader->scratch);
    if (!valid) {
        config_free(reader->config);
        return NULL;
    }
    settle_trusted_proxies(reader->config);
    settle_connections(reader->config);
    return reader->config;
}

struct config *config_parse(const char *file, struct slice text, struct slice pools,
                            struct error *error)
{
    /* Whoever writes the remote document has no business with this process's environment. */
    static const struct document_source remote = {"pools_from", .uses_environment = false};

    struct reader reader;
    reader_start(&reader, file, error);
    struct document_source *local = ARENA_NEW(&reader.config->arena, struct document_source);
    *local = (struct document_source){reader.config->file, .uses_environment = true};

    const struct node *root = document_load(local, text, &reader.scratch, error);
    const struct node *overrides = NULL;
    if (root && pools.len)
        overrides = document_load(&remote, pools, &reader.scratch, error);
    struct config *config =
        reader_finish(&reader, pools.len && !overrides ? NULL : root, overrides);
    if (!config)
        mention_invisible(pools.len ? pools : text, error);
    return config;
}

/* Adds `key: value` to a mapping, unless `value` is NULL. Errors in it are put down to `flag`. */
static void add_entry(struct arena *arena, struct node *mapping, const struct document_source *flag,
                      const char *key, const struct node *value)
{
    if (!value)
        return;
    struct node *name = ARENA_NEW(arena, struct node);
    *name = (struct node){NODE_SCALAR, .source = flag, .text = slice_of(key)};
    struct entry *entries = ARENA_ARRAY(arena, struct entry, mapping->count + 1);
    for (size_t i = 0; i < mapping->count; i++)
        entries[i] = mapping->entries[i];
    entries[mapping->count++] = (struct entry){name, value};
    mapping->entries = entries;
}

static const struct node *scalar(struct arena *arena, const struct document_source *flag,
                                 const char *text)
{
    if (!text)
        return NULL;
    struct node *node = ARENA_NEW(arena, struct node);
    *node = (struct node){NODE_SCALAR, .source = flag, .text = slice_of(text)};
    return node;
}

struct config *config_from_flags(const char *upstream, const char *listen, const char *deadline,
                                 struct error *error)
{
    static const struct document_source by_upstream = {.name = "--upstream"},
                                        by_listen = {.name = "--listen"},
                                        by_deadline = {.name = "--deadline"};
    struct reader reader;
    reader_start(&reader, NULL, error);
    struct arena *arena = &reader.scratch;

    struct node root = {NODE_MAPPING, .source = &by_upstream}, upstreams = root, route = root;
    add_entry(arena, &upstreams, &by_upstream, "app", scalar(arena, &by_upstream, upstream));
    add_entry(arena, &route, &by_upstream, "path", scalar(arena, &by_upstream, "/*"));
    add_entry(arena, &route, &by_upstream, "upstream", scalar(arena, &by_upstream, "app"));
    add_entry(arena, &route, &by_deadline, "deadline", scalar(arena, &by_deadline, deadline));
    add_entry(arena, &root, &by_listen, "listen", scalar(arena, &by_listen, listen));
    add_entry(arena, &root, &by_upstream, "upstreams", &upstreams);
    add_entry(arena, &root, &by_upstream, "routes", &route);
    return reader_finish(&reader, &root, NULL);
}

void config_free(struct config *config)
{
    if (!config)
        return;
    table_free(&config->origins);
    arena_free(&config->arena);
    free(config);
}
