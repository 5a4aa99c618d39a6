/* Checks and collects the head of an HTTP/1 response from its raw lines. It does no I/O. */
#pragma once

#include "linkd/http/message.h"

struct response_parser {
    struct response response;
    struct arena *arena;
    struct head_limits limits;
    struct slice method;
    size_t bytes_seen; /* in all heads so far */
    size_t interim_count;
    enum http_version version;
    bool in_head;
    bool uses_bare_lf; /* as its status line did, so must every line of this head */
    bool omits_body;   /* the head announces a body that, as after HEAD, must not follow */
};

enum head_event {
    HEAD_MORE,
    HEAD_INTERIM, /* `response` is a 1xx other than 101; the next line starts another head */
    HEAD_FINAL,   /* `response` is settled; a 101 keeps its Upgrade field */
    HEAD_INVALID,
};

/* `method` is the request's. Names and values are copied into `arena`. */
void response_parser_init(struct response_parser *parser, struct arena *arena,
                          struct head_limits limits, struct slice method);

/* One line, with its line ending. */
enum head_event response_parser_line(struct response_parser *parser, struct slice line);
