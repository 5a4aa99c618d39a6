/* What the daemon says of itself: to the operational endpoints, to systemd and in the log. */
#pragma once

#include "linkd/metrics/snapshot.h"

#include <pthread.h>

struct daemon;

/* The control thread posts its figures here, and client loops copy them, both under `lock`. */
struct published_stats {
    pthread_mutex_t lock;
    struct snapshot *figures;
};

/* These are for the control thread. */
void report_publish(struct daemon *daemon);
void report_withdraw(struct daemon *daemon);

/* Sends systemd `state`, which is empty or whole lines, and a status text. */
void report_status(const struct daemon *daemon, const char *state);

/* Logs an error, which may have several lines, after the consequence that it had. */
void report_error(enum log_level level, const char *consequence, const struct error *error);

/* On a client loop: the gateway's describe_daemon, whose context is the daemon. */
void report_describe(struct snapshot *snapshot, void *context);
