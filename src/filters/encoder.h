/* gzip, Brotli and zstd behind one interface. It computes, so it is for a pool's worker. One thread
 * at a time uses an encoder. */
#pragma once

#include "linkd/base/chain.h"

/* In linkd's order of preference. */
enum coding { CODING_ZSTD, CODING_BROTLI, CODING_GZIP, CODINGS, CODING_NONE = CODINGS };

/* As in Content-Encoding. */
struct slice coding_name(enum coding coding);

/* About how much memory an encoder takes for a body of unknown length. */
size_t coding_memory(enum coding coding);

struct encoder;

/* `level` is gzip's, from 1 to 9. `length` is that of the whole body, or 0 if that is unknown. */
struct encoder *encoder_create(enum coding coding, unsigned level, size_t length);
void encoder_destroy(struct encoder *encoder); /* NULL does nothing */

/* Appends all that a decoder needs to get back `plain`, which is left as it is. */
void encoder_write(struct encoder *encoder, const struct chain *plain, bool is_last,
                   struct chain *out);
