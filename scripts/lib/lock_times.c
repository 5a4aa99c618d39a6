/* Preloaded by scripts/bench: times how long each mutex is held, by the place that locked it.
 * At exit it writes "OFFSET COUNT NANOSECONDS" for each place in the program to $LOCK_TIMES. */
#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { PLACES = 4096, DEEPEST = 16 };

/* A longer hold was almost surely a thread that lost its CPU, which a large machine would spare. */
#define LONGEST_COUNTED 20000

static struct place {
    void *_Atomic address;
    atomic_uint_least64_t count, held;
} places[PLACES];

static _Thread_local struct hold {
    const pthread_mutex_t *mutex;
    void *address;
    uint64_t since;
} holds[DEEPEST];
static _Thread_local size_t depth;

static int (*real_lock)(pthread_mutex_t *), (*real_unlock)(pthread_mutex_t *);

static uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static void record(void *address, uint64_t held)
{
    for (uintptr_t probe = (uintptr_t)address; held <= LONGEST_COUNTED; probe++) {
        struct place *place = &places[probe % PLACES];
        void *found = NULL;
        if (atomic_compare_exchange_strong(&place->address, &found, address) || found == address) {
            place->count++;
            place->held += held;
            return;
        }
    }
}

int pthread_mutex_lock(pthread_mutex_t *mutex)
{
    if (!real_lock) { /* the first lock is taken before there are threads */
        *(void **)&real_lock = dlsym(RTLD_NEXT, "pthread_mutex_lock");
        *(void **)&real_unlock = dlsym(RTLD_NEXT, "pthread_mutex_unlock");
    }
    const int result = real_lock(mutex);
    if (depth < DEEPEST)
        holds[depth++] = (struct hold){mutex, __builtin_return_address(0), now()};
    return result;
}

int pthread_mutex_unlock(pthread_mutex_t *mutex)
{
    const uint64_t until = now();
    const int result = real_unlock(mutex);
    for (size_t i = depth; i-- > 0;) {
        if (holds[i].mutex == mutex) {
            record(holds[i].address, until - holds[i].since);
            holds[i] = holds[--depth];
            break;
        }
    }
    return result;
}

__attribute__((destructor)) static void report(void)
{
    const char *path = getenv("LOCK_TIMES");
    FILE *out = path ? fopen(path, "we") : NULL;
    if (!out)
        return;
    for (const struct place *place = places; place < places + PLACES; place++) {
        Dl_info object;
        if (place->count && dladdr(place->address, &object) &&
            strcmp(object.dli_fname, program_invocation_name) == 0)
            fprintf(out, "%tx %" PRIu64 " %" PRIu64 "\n",
                    (char *)place->address - (char *)object.dli_fbase - 1, (uint64_t)place->count,
                    (uint64_t)place->held);
    }
    fclose(out);
}
