/* Filling settings from a document, by the table of keys, and the checks that follow. */
#pragma once

#include "document.h"
#include "keys.h"
#include "origin.h"

#include "linkd/config/files.h"

struct reader {
    struct config *config;
    struct arena scratch; /* the documents, and whatever else goes once they are read */
    struct error *error;
    struct config_files *files; /* NULL for the command line */
    const char *folder;         /* the main file's */
    unsigned cpus;
    size_t environment_room;
    struct extent extent; /* of the files */
    size_t values_built;
    struct table shared;        /* what has been read once, and serves every alias of it */
    struct table libcurl_pools; /* the names of those through which a route uses libcurl */
};

/* The origin of a member or an item of the settings. NULL if it is there by default. */
#define ORIGIN(reader, member) origin_find((reader)->config, &(member), sizeof(member))

/* For an error that is about no setting. */
#define AT_NODE(node) (&(struct origin){.source = (node)->source, .line = (node)->line})

/* Sets the error, as `FILE:LINE: key: ...`, and returns false. */
bool refuse_at(struct reader *reader, const struct origin *origin, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* The value at `origin` as it was written, fit for a message. */
const char *written_at(struct reader *reader, const struct origin *origin);

/* Counts values that each take memory of their own, here or in what is built from the settings, and
 * refuses once they are out of proportion to the size of the files. */
bool count_values(struct reader *reader, size_t count, const struct origin *origin);

/* Refuses a list that has an item twice, in any letter case. */
bool check_no_repeat(struct reader *reader, const struct strings *list);

/* config.c. `file` is NULL for the command line, and `root` if the documents could not be loaded.
 */
void reader_start(struct reader *reader, const char *file, struct error *error);
struct config *reader_finish(struct reader *reader, const struct node *root,
                             const struct node *overrides);

/* include.c. The files as one document, or NULL on any error. */
const struct node *load_files(struct reader *reader);

/* The absolute path of a file's folder, with its final slash. */
const char *folder_of(const char *file, struct arena *arena);

bool read_config(struct reader *reader, const struct node *root);

/* A place in a list that is being read. */
struct list_walk {
    const struct node *list;
    const struct origin *origin;
    size_t index, first_of_file;
};

/* Reads the item at that place into `value`. */
bool read_item(struct reader *reader, const struct key *key, struct list_walk *walk, void *value);

/* groups.c. The first reads the top-level `routes`, and the second is for finish_route(). */
bool read_routes(struct reader *reader, const struct key *key, const struct node *node,
                 const struct origin *origin);
bool join_group(struct reader *reader, struct route_settings *route);

/* split.c. Gives a route that has `split` its `arms` and its `upstream`. */
bool make_arms(struct reader *reader, struct route_settings *route);

/* targets.c. Checks `strip_prefix`, `rewrite` and `redirect` against the route's pattern. */
bool check_targets(struct reader *reader, struct route_settings *route);

const struct key *top_level_key(const char *name);

/* Reads one key afresh, in place of what it had. */
bool read_top_level_key(struct reader *reader, const char *name, const struct entry *entry);

/* The `finish` of each section: listeners.c, upstreams.c, pools.c and routes.c. */
bool finish_certificate(struct reader *reader, const struct origin *origin, void *section);
bool finish_spool(struct reader *reader, const struct origin *origin, void *section);
bool finish_server(struct reader *reader, const struct origin *origin, void *section);
bool finish_sticky(struct reader *reader, const struct origin *origin, void *section);
bool finish_upstream(struct reader *reader, const struct origin *origin, void *section);
bool finish_pool(struct reader *reader, const struct origin *origin, void *section);
bool finish_compression(struct reader *reader, const struct origin *origin, void *section);
bool finish_header_edits(struct reader *reader, const struct origin *origin, void *section);
bool finish_redirect(struct reader *reader, const struct origin *origin, void *section);
bool finish_fixed_response(struct reader *reader, const struct origin *origin, void *section);
bool finish_when(struct reader *reader, const struct origin *origin, void *section);
bool finish_auth(struct reader *reader, const struct origin *origin, void *section);
bool finish_route(struct reader *reader, const struct origin *origin, void *section);

/* The conditions under which keys apply. */
bool certificate_is_in_files(const void *section);
bool has_automatic_tls(const void *section);
bool sticky_is_by_header(const void *section);
bool listener_has_tls(const void *section);
bool check_is_grpc(const void *section);
bool upstream_has_https(const void *section);
bool upstream_verifies(const void *section);
bool response_has_content(const void *section);
bool response_has_text(const void *section);
bool route_is_unsplit(const void *section);
bool route_has_one_upstream(const void *section);
bool route_proxies(const void *section);
bool route_uses_a_pool(const void *section);
bool route_passes_path(const void *section);
bool route_strips(const void *section);

/* What needs the whole file, in the order in which it runs. `overrides` may be NULL. */
bool check_log_fields(struct reader *reader);
bool check_listeners(struct reader *reader);
void resolve_trusted_proxies(struct config *config);
bool resolve_pools(struct reader *reader, const struct node *root, const struct node *overrides);
bool link_routes(struct reader *reader);
bool name_routes(struct reader *reader);
void choose_loops(struct config *config, unsigned cpus);
void resolve_connections(struct config *config);
