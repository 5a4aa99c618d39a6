/* Whatever a client sends, the requests that come out are fit to forward, and are the same however
 * the bytes were split. */
#include "../unit/transcript.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct head_limits limits = {.bytes = 300, .fields = 8};
    const struct slice input = {(const char *)data, size};
    const struct slice whole = transcribe(input, limits, 0, 0);
    const struct slice split = transcribe(input, limits, 1 + size % 16, size);
    ASSERT(slice_equal(whole, split));
    transcript_free(whole);
    transcript_free(split);
    return 0;
}
