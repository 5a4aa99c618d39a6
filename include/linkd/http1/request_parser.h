/* Parses a connection's HTTP/1 requests, one after another. It does no I/O, and gives the same
 * results however the input is split. */
#pragma once

#include "linkd/http/message.h"

/* Small: an idle connection keeps one. */
struct request_parser;

enum parse_event {
    PARSE_MORE, /* the input is used up */
    PARSE_HEAD, /* the request is validated; PARSE_END follows even if it has no body */
    PARSE_BODY, /* `body` holds unframed bytes, inside the input */
    PARSE_END, /* the request is over; what is left of the input is the next one's, or a tunnel's */
    PARSE_ERROR, /* `reason` says why, and the connection is beyond use */
};

struct parse_result {
    enum parse_event event;
    struct slice body;
    enum reason reason;
};

struct request_parser *request_parser_create(void);
void request_parser_destroy(struct request_parser *parser);

/* Before each request. The head is copied into `arena`, and neither it nor `request` is touched
 * after PARSE_HEAD. After an error, `request` keeps what was read, for the log. */
void request_parser_begin(struct request_parser *parser, struct request *request,
                          struct arena *arena, struct head_limits limits);

/* Takes bytes off `input` up to the next event. Call it until PARSE_MORE, PARSE_END or PARSE_ERROR,
 * even with no input left: an event may be pending. */
struct parse_result request_parser_feed(struct request_parser *parser, struct slice *input);
