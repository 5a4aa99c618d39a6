/* An encoder that a loop drives, a piece at a time, on the compression pool. It belongs to that
 * loop, and may outlast the exchange and the generation that it was made for. */
#pragma once

#include "encoder.h"

#include "linkd/filters/context.h"

struct compressor {
    /* While it is out, these two are its worker's. */
    struct chain plain, packed;
    bool is_out;
    bool has_run; /* on the last piece that was submitted, which the pool may have given up on */

    /* The rest is its own. */
    struct job job;
    struct mail mail;
    struct timer timer;
    struct loop_context *loop_context;
    struct pool *pool;
    struct resource *resource;
    struct encoder *encoder;
    enum coding coding;
    unsigned level;
    int64_t reserved; /* in the store's budget */
    bool has_begun, is_last;
    void (*then)(void *owner); /* NULL once it is released */
    void *owner;
};

struct compressor *compressor_create(const struct exchange *exchange, const struct live_pool *pool,
                                     enum coding coding, void (*then)(void *owner), void *owner);

/* Has `plain` encoded onto the end of `packed`, and later calls `then`. The pool may refuse the
 * first piece, which gives false, and may give up on a body that is all one piece. Any other is
 * done. */
bool compressor_submit(struct compressor *compressor, bool is_last);

/* `then` is not called again. NULL does nothing. */
void compressor_release(struct compressor *compressor);
