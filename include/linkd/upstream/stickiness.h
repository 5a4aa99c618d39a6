/* What ties a request to one of an upstream's servers. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum session {
    SESSION_NONE, /* any server will do */
    SESSION_OLD,
    SESSION_NEW,   /* it is about to begin, and so not on a server that is draining */
    SESSION_MOVED, /* it has begun, or has left a server that is down; `salt` says where to */
};

/* The key and the salt together are hashed to a server, by every replica alike. */
struct stickiness {
    uint64_t key;
    uint16_t salt;
    enum session session;
};
