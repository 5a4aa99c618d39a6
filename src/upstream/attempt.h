/* One attempt at a call: its request on one connection, and the response passed to its relay. */
#pragma once

#include "request.h"

#include "linkd/http1/response_parser.h"

struct attempt;

struct attempt_ops {
    /* The relay has the final head. Inside libcurl. */
    void (*answered)(struct attempt *attempt);

    /* It is over. The channel is still the attempt's, until attempt_leave(). */
    void (*ended)(struct attempt *attempt);
};

struct attempt {
    /* Its starter sets these, and zeroes the rest. */
    const struct attempt_ops *ops;
    struct call *call;
    struct upload *upload;
    struct channel *channel;

    /* How it went. */
    enum reason failure;
    const char *why;   /* the failure in words, until attempt_leave() */
    bool is_blameless; /* the failure was not the server's */
    bool has_heard;    /* some of a response came */
    bool has_head;

    struct response_parser parser;
    struct timeout_line timeout;
    uint64_t received;
    bool is_tunnel, reads_first, download_is_paused, output_has_ended, is_reusable;
};

/* These two may call `ended` before they return. */
void attempt_start(struct attempt *attempt);
void attempt_resume(struct attempt *attempt);

/* Lets go of the channel, which goes back in stock only if the attempt ended cleanly. */
void attempt_leave(struct attempt *attempt);
