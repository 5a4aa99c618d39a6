/* A client of Redis or Valkey that asks one thing at a time, on the control thread's loop and
 * without blocking it. It connects when it is asked something, and hangs up after any failure. */
#pragma once

#include "linkd/config/settings.h"
#include "linkd/loop/loop.h"

struct redis;

struct redis_result {
    const char *error; /* NULL if the reply was a list of whole numbers */
    const int64_t *numbers;
    size_t count;
};

/* Never inside redis_ask(), which it may call. The result is freed when it returns. */
typedef void redis_done(const struct redis_result *result, void *context);

/* Reads the authorities, if it is to use TLS, and starts nothing. NULL on an error. */
struct redis *redis_create(const struct store_settings *settings, struct error *error);

/* It takes NULL, and calls no `done`. */
void redis_destroy(struct redis *redis);

/* The words are copied. `timeout` covers connecting too, but not looking up the server's name. */
void redis_ask(struct redis *redis, struct loop *control, const struct slice *words, size_t count,
               nanos timeout, redis_done *done, void *context);
