/* Reads an HTTP/1 response. It does no I/O.
 *
 * It takes whatever is sloppy but unambiguous, and what it gives is always clean: folded lines are
 * joined, control bytes become spaces, and the framing is only ever a length or a flag. */
#pragma once

#include "linkd/http/message.h"

/* Text that grows in an arena. */
struct growing_text {
    char *at;
    size_t len, capacity;
};

struct response_parser {
    struct response response;

    /* These hold from the final head on. */
    bool may_reuse;  /* the connection, as far as this response goes */
    bool omits_body; /* the head announces a body that, as after HEAD, must not follow */
    enum { UNTIL_LENGTH, UNTIL_LAST_CHUNK, UNTIL_CLOSE } body_end;
    uint64_t body_left; /* UNTIL_LENGTH: lower it for bytes that are read past the parser */

    struct headers *trailers; /* after RESPONSE_END; NULL if there are none */
    const char *fault;        /* after RESPONSE_INVALID: what was wrong, quoting the line */

    /* The rest is the parser's own. */
    struct arena *arena;
    struct head_limits limits;
    struct slice method;
    size_t bytes_seen; /* in all heads so far, and then in the trailers */
    size_t interim_count;
    enum { AT_STATUS, AT_FIELDS, AT_BODY, AT_TRAILERS, AT_END } place;
    bool is_http_1_1, has_doubtful_framing, dropped_last_field;
    struct growing_text partial_line, folded_value;
    struct chunk_decoder *chunks;
};

enum response_event {
    RESPONSE_MORE,
    RESPONSE_INTERIM, /* `response` is a 1xx other than 101, and another head follows */
    RESPONSE_HEAD,    /* `response` is final; a 101 or a 426 keeps its Upgrade field */
    RESPONSE_BODY,
    RESPONSE_END,
    RESPONSE_INVALID,
};

/* `method` is the request's. Names and values are copied into `arena`. */
void response_parser_init(struct response_parser *parser, struct arena *arena,
                          struct head_limits limits, struct slice method);

/* Takes from `bytes` up to the next event; for RESPONSE_BODY, `body` is a part of them. Call it
 * again, even with no bytes left, until it gives RESPONSE_MORE or one of the last two. */
enum response_event response_parser_feed(struct response_parser *parser, struct slice *bytes,
                                         struct slice *body);
