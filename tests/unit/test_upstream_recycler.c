#include "unit.h"

#include "../../src/upstream/recycler.h"
#include "linkd/base/core.h"
#include "linkd/base/random.h"

#include <string.h>

struct piece {
    unsigned char *bytes;
    size_t size;
    unsigned char mark;
};

static bool is_all(const unsigned char *bytes, size_t size, unsigned char value)
{
    return size == 0 || (bytes[0] == value && memcmp(bytes, bytes + 1, size - 1) == 0);
}

START_TEST(pieces_never_overlap_and_keep_their_bytes)
{
    struct piece pieces[64] = {0};
    uint64_t seed = 7;
    recycler_start();
    for (int step = 0; step < 20000; step++) {
        struct piece *piece = &pieces[random_next(&seed) % COUNT_OF(pieces)];
        const size_t size = random_next(&seed) % (40 * KIB >> random_next(&seed) % 12);
        ck_assert(is_all(piece->bytes, piece->size, piece->mark));
        if (step % 2) {
            piece->bytes = recycler_realloc(piece->bytes, size);
            ck_assert(is_all(piece->bytes, MIN(size, piece->size), piece->mark));
        } else {
            recycler_free(piece->bytes);
            piece->bytes = recycler_calloc(1, size);
            ck_assert(is_all(piece->bytes, size, 0));
        }
        piece->size = size;
        piece->mark = (unsigned char)(step | 1);
        memset(piece->bytes, piece->mark, size);
    }
    recycler_stop();
    for (size_t i = 0; i < COUNT_OF(pieces); i++)
        recycler_free(pieces[i].bytes);
}
END_TEST

START_TEST(a_size_that_overflows_is_refused)
{
    ck_assert_ptr_null(recycler_calloc(SIZE_MAX / 2 + 1, 2));
}
END_TEST

UNIT_MAIN(pieces_never_overlap_and_keep_their_bytes, a_size_that_overflows_is_refused)
