/* A queue of bytes whose older part is in a file: first it is written, and then it is read.
 *
 * It belongs to one loop, which never waits for the disk. The file has no name, so nothing is left
 * of it however linkd ends. */
#pragma once

#include "linkd/config/settings.h"
#include "linkd/exchange/exchange.h"

/* The most that is spooled of one body, since it may have no end. */
#define SPOOL_LIMIT ((uint64_t)1024 * MIB)

struct spool;

/* `changed` runs when the disk has done something, and never inside one of these calls. */
struct spool *spool_create(struct loop_context *loop_context, const struct spool_settings *settings,
                           void (*changed)(void *owner), void *owner);

/* At any time. The spool counts among its loop's live exchanges until its file is closed. */
void spool_release(struct spool *spool);

/* Takes the bytes, room or not. */
void spool_write(struct spool *spool, struct chain *bytes);
bool spool_has_room(const struct spool *spool);

/* Whether all that is due to go to the disk has got there. */
bool spool_is_flushed(const struct spool *spool);

/* Moves the next bytes to `out`, or else asks the disk for them. From the first call on, the file
 * no longer grows. False once nothing is left. */
bool spool_read(struct spool *spool, struct chain *out);

/* After a failure its file no longer grows. It can be read for as long as it is intact. */
enum reason spool_failure(const struct spool *spool);
bool spool_is_intact(const struct spool *spool);

/* Any thread: the size of all spools' files. */
uint64_t spool_disk_bytes(void);

/* Whether a folder that the settings name will do. Never on a loop. */
bool spool_check_folder(const struct spool_settings *settings, struct error *error);
