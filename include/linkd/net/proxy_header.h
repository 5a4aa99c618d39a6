/* Reads the header of the PROXY protocol, in version 1 or 2, with which a load balancer starts a
 * connection to say whose it is. It does no I/O. */
#pragma once

#include "linkd/base/address.h"

/* The longest line of version 1. It has room for the addresses of version 2 as well. */
#define PROXY_LINE_SIZE 107

/* A zeroed one is ready. */
struct proxy_header {
    /* Once it is whole. A balancer names no client for its own checks, or if that has no IP. */
    bool names_client;
    struct ip client;

    /* The rest is its own. */
    char start[PROXY_LINE_SIZE];
    size_t len; /* so far, with what `start` had no room for */
};

enum proxy_event { PROXY_MORE, PROXY_WHOLE, PROXY_INVALID };

/* Takes from `bytes` all that belongs to the header, and no more. */
enum proxy_event proxy_header_feed(struct proxy_header *header, struct slice *bytes);
