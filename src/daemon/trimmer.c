#include "trimmer.h"

#include <malloc.h>

/* After a burst, free lists and idle upstream connections let go of their memory over some seconds,
 * so it is trimmed more than once. */
#define TRIM_SECONDS 10
#define TRIM_EVERY 3
#define LEAST_BURST (256 * KIB)

/* Only glibc's malloc has to be asked. */
static void trim(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

void trimmer_request(struct trimmer *trimmer)
{
    trimmer->seconds_left = TRIM_SECONDS;
}

/* malloc_trim() holds each of malloc's locks in turn, so it waits until the load has halved. */
void trimmer_tick(struct trimmer *trimmer, uint64_t load)
{
    trimmer->peak_load = MAX(trimmer->peak_load, load);
    if (load <= trimmer->peak_load / 2 && trimmer->peak_load - load >= LEAST_BURST) {
        trimmer->peak_load = load;
        trimmer_request(trimmer);
    }
    if (trimmer->seconds_left > 0 && --trimmer->seconds_left % TRIM_EVERY == 0)
        trim();
}
