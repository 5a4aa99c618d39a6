/* A stored body: one writer appends to it, while any number of readers on any loops follow at their
 * own pace. They get views of its blocks, and once it is whole they take no lock.
 *
 * It counts against its cache's memory until the last reference goes. One that outgrows the cache
 * becomes *passing*: it keeps only what its present readers have yet to read. */
#pragma once

#include "linkd/base/chain.h"
#include "linkd/http/reason.h"
#include "linkd/loop/loop.h"

struct cache;
struct cache_body;

/* How many compressed copies of itself a body can keep, one for each content coding. */
enum { BODY_ENCODINGS = 3 };

/* NULL if the cache has no room for `length`, which may be BODY_UNSIZED. `mail` is posted with
 * `bits` when a writer that had no room should ask again. */
struct cache_body *cache_body_create(struct cache *cache, int64_t length, struct loop *loop,
                                     struct mail *mail, unsigned bits);
struct cache_body *cache_body_retain(struct cache_body *body);
void cache_body_release(struct cache_body *body);

/* These three are the writer's. Appending takes the bytes, and is false once the body is passing.
 */
bool cache_body_append(struct cache_body *body, struct chain *bytes);
bool cache_body_has_room(struct cache_body *body);
void cache_body_finish(struct cache_body *body, enum reason failure);

bool cache_body_is_whole(const struct cache_body *body);

/* Whether it is passing or was cut, so that no new reader can have all of it. */
bool cache_body_is_lost(const struct cache_body *body);

bool cache_body_has_readers(struct cache_body *body);

/* BODY_UNSIZED until that is known. */
int64_t cache_body_length(const struct cache_body *body);

/* Why it was cut. */
enum reason cache_body_failure(const struct cache_body *body);

/* Adds views of a whole body's bytes to `out`. */
void cache_body_share(const struct cache_body *body, uint64_t from, uint64_t to, struct chain *out);

/* A whole body in another content coding, retained. It lives as long as the original. If `*is_new`,
 * the caller is its writer; one that is lost is made anew. */
struct cache_body *cache_body_encoded(struct cache_body *body, unsigned coding, bool *is_new);

struct cache_reader {
    /* Its owner sets these. The mail comes when there is more, after a read that left none, and
     * when it holds up another reader. */
    struct loop *loop;
    struct mail mail;
    uint64_t at, to;

    struct cache_body *body; /* NULL unless it is open */
    struct link link;
    bool is_listed, waits, holds_up;
};

/* Any thread. False if the body's first bytes are gone. */
bool cache_reader_open(struct cache_reader *reader, struct cache_body *body);

/* The rest are for its loop. Closing one that is not open does nothing. */
enum flow cache_reader_read(struct cache_reader *reader, struct chain *out, size_t most);
void cache_reader_close(struct cache_reader *reader);

/* Reads a little, if another reader of a passing body waits for this one. False if none does. */
bool cache_reader_give_way(struct cache_reader *reader, struct chain *out);

/* Whether the writer has finished. If not, the mail comes when that may have changed. */
bool cache_reader_await_end(struct cache_reader *reader);
