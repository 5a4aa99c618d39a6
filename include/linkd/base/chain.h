/* A queue of bytes in blocks. An empty one holds no memory, and moving bytes from one to another
 * relinks blocks. One thread at a time uses a chain. A zeroed one is ready, and draws on malloc. */
#pragma once

#include "linkd/base/arena.h"

#include <sys/uio.h>

struct chain {
    struct block_store *store;
    struct block *first, *last;
    size_t len;
};

/* Whether more bytes may follow, and if not, whether they were all that there should be. */
enum flow { FLOW_OPEN, FLOW_ENDED, FLOW_CUT };

void chain_append(struct chain *chain, struct slice bytes);
void chain_printf(struct chain *chain, const char *format, ...) PRINTF_LIKE(2, 3);

/* Appends `len` contiguous bytes, which the caller then fills in. `len` is not 0. */
char *chain_extend(struct chain *chain, size_t len);

/* Moves all of `from` to the end of `to`. */
void chain_move(struct chain *to, struct chain *from);

/* Adds all of `from` to the end of `to`, which shares its blocks rather than copy them. */
void chain_share(struct chain *to, const struct chain *from);

/* The same for `len` bytes of one block, from `offset` among those in use. */
void chain_share_part(struct chain *to, struct block *block, size_t offset, size_t len);

/* Adds a block that is not empty. */
void chain_add_block(struct chain *chain, struct block *block);

/* The first contiguous run of bytes, which is empty only if the chain is. */
struct slice chain_peek(const struct chain *chain);

/* Describes up to `most` runs, and returns how many. */
size_t chain_gather(const struct chain *chain, struct iovec *runs, size_t most);

/* Copies up to `most` bytes from `offset` on, and returns how many. */
size_t chain_copy(const struct chain *chain, size_t offset, char *to, size_t most);

/* Copies up to `most` bytes from the front, drops them, and returns how many. */
size_t chain_read(struct chain *chain, char *to, size_t most);

/* Moves all of it into `arena`, with a NUL after it. */
struct slice chain_take_text(struct chain *chain, struct arena *arena);

void chain_drop(struct chain *chain, size_t len);
void chain_clear(struct chain *chain);
