/* With valid settings these libraries fail only for lack of memory, which aborts here as anywhere.
 */
#include "encoder.h"

#include <brotli/encode.h>
#include <stdlib.h>
#include <zstd.h>
#define ZLIB_CONST
#include <zlib.h>

/* A stream keeps its window for as long as it lasts, so that is small. */
enum { STREAM_WINDOW_BITS = 17, WHOLE_WINDOW_BITS = 21, OUTPUT_SIZE = 16 * KIB };

enum step { STEP_MORE, STEP_FLUSH, STEP_FINISH };

struct encoder {
    enum coding coding;
    union {
        z_stream gzip;
        BrotliEncoderState *brotli;
        ZSTD_CCtx *zstd;
    };
};

static void gzip_start(struct encoder *encoder, unsigned level, size_t length)
{
    (void)length;
    enum { GZIP_WINDOW = MAX_WBITS + 16, MEMORY_LEVEL = 8 };
    const int status = deflateInit2(&encoder->gzip, (int)level, Z_DEFLATED, GZIP_WINDOW,
                                    MEMORY_LEVEL, Z_DEFAULT_STRATEGY);
    ASSERT(status == Z_OK);
}

static void gzip_run(struct encoder *encoder, struct slice run, enum step step, struct chain *out)
{
    static const int flushes[] = {Z_NO_FLUSH, Z_SYNC_FLUSH, Z_FINISH};
    unsigned char buffer[OUTPUT_SIZE];
    z_stream *stream = &encoder->gzip;
    stream->next_in = (const unsigned char *)run.at;
    stream->avail_in = (unsigned)run.len;
    do {
        stream->next_out = buffer;
        stream->avail_out = sizeof buffer;
        const int status = deflate(stream, flushes[step]);
        ASSERT(status != Z_STREAM_ERROR);
        chain_append(out, (struct slice){(const char *)buffer, sizeof buffer - stream->avail_out});
    } while (stream->avail_out == 0);
}

static void gzip_end(struct encoder *encoder)
{
    deflateEnd(&encoder->gzip);
}

static void brotli_start(struct encoder *encoder, unsigned level, size_t length)
{
    encoder->brotli = BrotliEncoderCreateInstance(NULL, NULL, NULL);
    ASSERT(encoder->brotli);
    BrotliEncoderSetParameter(encoder->brotli, BROTLI_PARAM_QUALITY, (2 * level + 1) / 3);
    BrotliEncoderSetParameter(encoder->brotli, BROTLI_PARAM_LGWIN,
                              length >> STREAM_WINDOW_BITS ? WHOLE_WINDOW_BITS
                                                           : STREAM_WINDOW_BITS);
}

static void brotli_run(struct encoder *encoder, struct slice run, enum step step, struct chain *out)
{
    static const BrotliEncoderOperation operations[] = {
        BROTLI_OPERATION_PROCESS, BROTLI_OPERATION_FLUSH, BROTLI_OPERATION_FINISH};
    const uint8_t *next = (const uint8_t *)run.at;
    do {
        uint8_t buffer[OUTPUT_SIZE], *end = buffer;
        size_t room = sizeof buffer;
        const bool is_well = BrotliEncoderCompressStream(encoder->brotli, operations[step],
                                                         &run.len, &next, &room, &end, NULL);
        ASSERT(is_well);
        chain_append(out, (struct slice){(const char *)buffer, sizeof buffer - room});
    } while (run.len || BrotliEncoderHasMoreOutput(encoder->brotli));
}

static void brotli_end(struct encoder *encoder)
{
    BrotliEncoderDestroyInstance(encoder->brotli);
}

static void zstd_start(struct encoder *encoder, unsigned level, size_t length)
{
    encoder->zstd = ZSTD_createCCtx();
    ASSERT(encoder->zstd);
    ZSTD_CCtx_setParameter(encoder->zstd, ZSTD_c_compressionLevel, (int)(level + 1) / 2);
    ZSTD_CCtx_setParameter(encoder->zstd, ZSTD_c_windowLog,
                           length ? WHOLE_WINDOW_BITS : STREAM_WINDOW_BITS);
    if (length)
        ZSTD_CCtx_setPledgedSrcSize(encoder->zstd, length);
}

static void zstd_run(struct encoder *encoder, struct slice run, enum step step, struct chain *out)
{
    static const ZSTD_EndDirective directives[] = {ZSTD_e_continue, ZSTD_e_flush, ZSTD_e_end};
    ZSTD_inBuffer input = {run.at, run.len, 0};
    size_t unflushed;
    do {
        char buffer[OUTPUT_SIZE];
        ZSTD_outBuffer output = {buffer, sizeof buffer, 0};
        unflushed = ZSTD_compressStream2(encoder->zstd, &output, &input, directives[step]);
        ASSERT(!ZSTD_isError(unflushed));
        chain_append(out, (struct slice){buffer, output.pos});
    } while (input.pos < input.size || (step != STEP_MORE && unflushed > 0));
}

static void zstd_end(struct encoder *encoder)
{
    ZSTD_freeCCtx(encoder->zstd);
}

static const struct {
    struct slice name;
    size_t memory;
    void (*start)(struct encoder *encoder, unsigned level, size_t length);
    void (*run)(struct encoder *encoder, struct slice run, enum step step, struct chain *out);
    void (*end)(struct encoder *encoder);
} codings[CODINGS] = {
    [CODING_ZSTD] = {SLICE_INIT("zstd"), 1536 * KIB, zstd_start, zstd_run, zstd_end},
    [CODING_BROTLI] = {SLICE_INIT("br"), 1536 * KIB, brotli_start, brotli_run, brotli_end},
    [CODING_GZIP] = {SLICE_INIT("gzip"), 272 * KIB, gzip_start, gzip_run, gzip_end},
};

struct slice coding_name(enum coding coding)
{
    return codings[coding].name;
}

size_t coding_memory(enum coding coding)
{
    return codings[coding].memory;
}

struct encoder *encoder_create(enum coding coding, unsigned level, size_t length)
{
    struct encoder *encoder = xcalloc(1, sizeof *encoder);
    encoder->coding = coding;
    codings[coding].start(encoder, level, length);
    return encoder;
}

void encoder_destroy(struct encoder *encoder)
{
    if (encoder)
        codings[encoder->coding].end(encoder);
    free(encoder);
}

void encoder_write(struct encoder *encoder, const struct chain *plain, bool is_last,
                   struct chain *out)
{
    for (const struct block *block = plain->first; block; block = block->next) {
        const struct slice run = {block->data + block->start, block->end - block->start};
        codings[encoder->coding].run(encoder, run, STEP_MORE, out);
    }
    if (plain->len || is_last)
        codings[encoder->coding].run(encoder, SLICE(""), is_last ? STEP_FINISH : STEP_FLUSH, out);
}
