/* A running linkd. The main thread is the control thread, and owns all of this. Client loops read
 * only `started_at`, the frontend's figures and `published`. */
#pragma once

#include "file_watch.h"
#include "frontend.h"
#include "pools_from.h"
#include "process.h"
#include "report.h"
#include "setup.h"
#include "source.h"
#include "stalls.h"
#include "trimmer.h"

#include "linkd/acme/acme.h"

struct upgrade {
    pid_t successor; /* 0 unless one is starting */
    struct watch channel;
    struct timer timeout;
    unsigned commands; /* that came meanwhile */
    struct upgrade_figures figures;
    struct error error;
    bool is_latest_failure; /* no reload has failed since it did */
};

struct daemon {
    nanos started_at;
    char *const *arguments;
    struct loop *control;
    struct gateway *gateway;
    struct frontend frontend;
    struct inherited_sockets inherited;
    struct listeners handed_over; /* a predecessor's, until the first setup is in force */
    struct watch signals;

    /* What is in force, and where the next may come from. */
    struct setup setup;
    struct source *source;
    struct file_watch *watch;
    struct pools_from pools_from;
    struct acme *acme;
    struct reload_figures reloads;
    struct error reload_error;

    /* Upkeep. */
    struct timer lag_timer, housekeeping, watchdog;
    struct stalls stalls;
    struct process_meter meter;
    struct trimmer trimmer;
    struct published_stats published;

    /* The end. */
    struct upgrade upgrade;
    bool is_stopping, has_successor;
    struct timer delay, timeout;
    const char *timeout_key;
};

/* daemon.c. Takes `setup`, serves until it has drained, and returns the exit code. */
int daemon_run(struct setup *setup, struct source *source, char *const *arguments);

/* reload.c. reload_apply() takes `next`, and if it fails nothing has changed. `origin` says in the
 * log where a reload came from. */
bool reload_apply(struct daemon *daemon, struct setup *next, const char *origin,
                  struct error *error);
void reload_file(struct daemon *daemon);
take_pools reload_pools;

/* Starts or stops `watch` and `pools_from`, as the settings now ask. A drain stops both, and ACME.
 */
void reload_follow_sources(struct daemon *daemon);

/* drain.c. Each ends by stopping the control loop. The first may follow the second, to hurry it. */
void drain_begin(struct daemon *daemon);
void drain_for_successor(struct daemon *daemon, pid_t successor);

/* upgrade.c. */
void upgrade_begin(struct daemon *daemon);
void upgrade_cancel(struct daemon *daemon);

/* If a successor is starting, keeps the command for whichever process serves on, and returns true.
 */
bool upgrade_defers(struct daemon *daemon, unsigned command);

/* upkeep.c. */
void upkeep_start(struct daemon *daemon);
void upkeep_stop(struct daemon *daemon);
