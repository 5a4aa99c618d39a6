/* The state folder, whose layout docs/tls.md describes. Only linkd's user may read what is made
 * here, and each file is replaced in one step. */
#pragma once

#include "linkd/config/settings.h"

enum challenge { CHALLENGE_UNTRIED, CHALLENGE_HTTP, CHALLENGE_ALPN };

extern const char *const challenge_names[3];

#define LONGEST_RETRY_AFTER (8 * 24 * 3600.0) /* no limit of Let's Encrypt's is longer */

/* How the getting of one host's next certificate has gone so far. A zeroed one is blank. */
struct record {
    unsigned attempts; /* that count against the authority's limits */
    unsigned outages;  /* failures in a row that don't */
    double retry_at;
    enum challenge challenge; /* to try next */
    char *order;              /* the URL of one that may be resumed */
    char *error;              /* of the last failure */
};

/* `acme.storage`, or its default. */
const char *storage_folder(const struct acme_settings *settings, struct arena *arena);

/* That no newer linkd has laid it out. One that doesn't exist passes. */
bool storage_check_version(const char *folder, struct error *error);

/* Checks the version again, and writes it if there is none. For the holder of the folder's lock. */
bool storage_claim(const char *folder, struct error *error);

/* With those above it. It fails if the folder is there but can't be written. */
bool storage_make_folder(const char *folder, struct error *error);

/* A descriptor that holds the lock until it is closed, as it is by a crash. */
enum { LOCK_FAILED = -1, LOCK_BUSY = -2 };
int storage_lock(const char *path, bool waits, struct error *error);
void storage_unlock(int *lock);

bool storage_write(const char *path, struct slice text, struct error *error);

/* A record is about the certificate with this `id`, or about having none if that is NULL. One about
 * any other has been overtaken, and reads as blank but for its `challenge`. */
void record_read(struct record *record, const char *path, const char *id);
bool record_write(const struct record *record, const char *path, const char *id,
                  struct error *error);
void record_clear(struct record *record);
