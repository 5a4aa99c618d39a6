/* The access log: one JSON object a line, formatted on the loop and written off it. */
#pragma once

#include "linkd/base/line_writer.h"
#include "linkd/exchange/exchange.h"

struct access_log;

/* These six are for the control thread. A new log is off. */
struct access_log *access_log_create(void);

/* Once the client loops have stopped. Writes what is left, unless the output is blocked. */
void access_log_destroy(struct access_log *log);

/* `target` is a path, "stdout", or NULL for off. If it fails, nothing has changed. */
bool access_log_configure(struct access_log *log, const char *target, struct error *error);

/* The `access_log_fields` of the lines to come. */
void access_log_choose(struct access_log *log, const struct strings *fields);

/* Opens its file afresh. If that fails it says so, and keeps the one that it had. */
void access_log_reopen(struct access_log *log);

/* About once a second, to report lost lines. */
void access_log_maintain(struct access_log *log, nanos now);

/* On the exchange's loop, once it is finished. */
void access_log_record(struct access_log *log, const struct exchange *exchange);

/* Any thread. */
struct line_stats access_log_stats(struct access_log *log);
