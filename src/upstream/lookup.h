/* Name lookups. getaddrinfo() can be neither hurried nor interrupted, so it runs on threads of its
 * own, for which nobody ever waits. */
#pragma once

#include "linkd/base/address.h"
#include "linkd/loop/loop.h"

#define LOOKUP_MAX_ADDRESSES 256

struct lookup;

struct lookup_result {
    const char *error; /* NULL if there is at least one address */
    struct ip ips[LOOKUP_MAX_ADDRESSES];
    size_t count;
};

/* On `loop`, and never inside lookup_start(). The lookup is freed when it returns. */
typedef void lookup_done(const struct lookup_result *result, void *context);

/* These are for the thread of `loop`. */
struct lookup *lookup_start(struct loop *loop, const char *name, lookup_done *done, void *context);

/* Gives up a lookup that is not yet done, without waiting. It takes NULL. */
void lookup_cancel(struct lookup *lookup);
