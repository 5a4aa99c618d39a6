/* Messages for the operator, on standard error. Any thread may log.
 *
 * A message is one line, whatever bytes are formatted into it. Between log_start() and log_stop()
 * a thread of its own does the writing, so logging never blocks; otherwise the caller writes. */
#pragma once

#include "linkd/base/clock.h"
#include "linkd/base/core.h"

#include <stdatomic.h>

enum log_level { LEVEL_ERROR, LEVEL_WARNING, LEVEL_INFO, LEVEL_DEBUG };

void log_start(void);
void log_stop(void);
void log_set_level(enum log_level level);

/* How many messages were lost, because standard error was blocked or failed. */
uint64_t log_dropped(void);

void log_write(enum log_level level, const char *format, ...) PRINTF_LIKE(2, 3);
#define log_error(...) log_write(LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_write(LEVEL_WARNING, __VA_ARGS__)
#define log_info(...) log_write(LEVEL_INFO, __VA_ARGS__)

struct log_limit {
    _Atomic nanos quiet_until;
    atomic_uint skipped;
};

/* For whatever a peer can cause: a line every few seconds at most, saying how many it skipped. */
void log_write_limited(struct log_limit *limit, enum log_level level, const char *format, ...)
    PRINTF_LIKE(3, 4);
#define log_limited(level, ...)                         \
    do {                                                \
        static struct log_limit limit_;                 \
        log_write_limited(&limit_, level, __VA_ARGS__); \
    } while (0)
