/* A running linkd. The main thread is the control thread, and owns all of this. Client loops read
 * only `started_at`, the front's figures and the bulletin. */
#pragma once

#include "file_watch.h"
#include "front.h"
#include "pools_from.h"
#include "process.h"
#include "report.h"
#include "setup.h"
#include "source.h"
#include "stalls.h"
#include "trimmer.h"

struct daemon {
    nanos started_at;
    struct loop *control;
    struct gateway *gateway;
    struct front front;
    struct inherited_sockets inherited;
    struct watch signals;

    /* What is in force, and where the next may come from. */
    struct setup setup;
    struct source *source;
    struct file_watch *watch;
    struct pools_from pools_from;
    struct reload_figures reloads;
    struct error reload_error;

    /* Upkeep. */
    struct timer pulse, chores, watchdog;
    struct stalls stalls;
    struct process_meter meter;
    struct trimmer trimmer;
    struct bulletin bulletin;

    /* The drain. */
    bool is_stopping;
    struct timer delay, timeout;
};

/* daemon.c. Takes `setup`, serves until it has drained, and returns the exit code. */
int daemon_run(struct setup *setup, struct source *source);

/* reload.c. reload_apply() takes `next`, and if it fails nothing has changed. `origin` says in the
 * log where a reload came from. */
bool reload_apply(struct daemon *daemon, struct setup *next, const char *origin,
                  struct error *error);
void reload_file(struct daemon *daemon);
take_pools reload_pools;

/* Starts or stops `watch` and `pools_from`, as the settings now ask. A drain stops both. */
void reload_follow_sources(struct daemon *daemon);

/* drain.c. It ends by stopping the control loop. */
void drain_begin(struct daemon *daemon);

/* upkeep.c. */
void upkeep_start(struct daemon *daemon);
void upkeep_stop(struct daemon *daemon);
