/* The generator is SplitMix64: a counter, passed through a mixing function. */
#include "linkd/base/random.h"

#include "linkd/base/core.h"

#include <sys/random.h>

uint64_t random_mix(uint64_t value)
{
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
    value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
    return value ^ (value >> 31);
}

uint64_t random_next(uint64_t *state)
{
    *state += 0x9e3779b97f4a7c15;
    return random_mix(*state);
}

uint64_t random_u64(void)
{
    static _Thread_local uint64_t state;
    if (state == 0) {
        const ssize_t got = getrandom(&state, sizeof state, 0);
        ASSERT(got == sizeof state);
    }
    return random_next(&state);
}
