/* Fast random numbers, for ids, jitter and simulations. They are not fit for secrets. */
#pragma once

#include <stdint.h>

/* Scatters the bits of `value`, one to one. */
uint64_t random_mix(uint64_t value);

/* The next of a sequence that is fixed by the first value of `state`. */
uint64_t random_next(uint64_t *state);

/* From the calling thread's own sequence, which the kernel seeds. */
uint64_t random_u64(void);
