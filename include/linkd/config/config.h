/* From linkd.conf to settings, and back. Errors start `FILE:LINE:`. */
#pragma once

#include "linkd/config/files.h"

#include <stdio.h>

#define CONFIG_MAX_BYTES (16 * MIB)

/* The name of the pool that compresses, which no other may take. */
#define COMPRESSION_POOL "compression"

/* The pool that checks passwords. The file can give no such name. */
#define PASSWORD_POOL "(passwords)"

/* Reads a file whole. Never on a loop or a worker. */
bool config_read(const char *file, struct arena *arena, struct slice *text, struct error *error);

/* `pools`, unless empty, is a document from `pools_from`, whose keys override those of the files'
 * pools one by one. NULL on any error. Either way it fills and seals `files`. */
struct config *config_load(struct config_files *files, struct slice pools, struct error *error);

/* The same for one file that holds `text`, without touching the disk. */
struct config *config_parse(const char *file, struct slice text, struct slice pools,
                            struct error *error);

enum { MAX_DOMAIN_FLAGS = 64 };

/* What was not given is NULL. */
struct config_flags {
    const char *upstream, *listen, *deadline;
    const char *domains[MAX_DOMAIN_FLAGS];
    const char *listen_http, *acme_email, *acme_directory, *acme_ca_file, *acme_storage;
};

/* One catch-all route. With a domain it is served over HTTPS, and HTTP redirects to that. */
struct config *config_from_flags(const struct config_flags *flags, struct error *error);

void config_free(struct config *config);

/* As a valid file with every default filled in, and no secret. */
void config_print(const struct config *config, FILE *out);

/* One key of a route or a group in the same way, if it has a value. */
void config_print_route_key(const struct config *config, const struct route_settings *route,
                            const char *name, int indent, FILE *out);

/* Whether that printing would hide the text of this member of the settings. */
bool config_is_secret(const struct config *config, const char *const *member);

/* Reports each value that differs, and returns how many do. A side without the key is NULL. */
size_t config_diff(const struct config *before, const struct config *after,
                   void (*report)(const char *key, const char *was, const char *is, void *context),
                   void *context);

/* Parse one value as the file would, for the command line. */
bool config_parse_duration(struct slice text, nanos *duration);
