/* What the parts of ACME share. It all belongs to the control thread.
 *
 * The state folder is the truth, and memory only a copy: that is what lets a restart, or another
 * replica, go on from wherever this process stops. Times that go there are in seconds by the wall
 * clock, as certificates' are. */
#pragma once

#include "client.h"
#include "storage.h"

#include "linkd/acme/acme.h"
#include "linkd/config/files.h"
#include "linkd/server/managed.h"

struct acme {
    struct loop *loop;
    struct account *account, *prepared;
    struct list hosts;
    unsigned busy_hosts;
    bool can_answer_http;
    enum challenge preferred;
    struct timer challenge_poll;
};

struct host {
    struct link link;
    struct acme *acme;
    char *name;
    bool is_wanted;
    struct timer timer;
    struct managed_host served;

    /* A copy of its folder. A certificate stays in use when its file goes, but is no longer `id`.
     */
    struct file_stamp stamp;
    char *id; /* as RFC 9773 names a certificate; NULL if none is stored */
    struct record record;

    double renews_at;    /* by its lifetime */
    double suggested_at; /* by the authority, or 0 if it has not said */
    double renewal_info_expires;

    /* At most one of these is under way. */
    struct order *order;
    struct renewal_info *renewal_info;
    int lock; /* held throughout an order */

    uint64_t issued, failures;
    char *storage_error; /* why the record could not be written */
};

/* host.c: when to order. */
struct host *host_create(struct acme *acme, const char *name);
void host_destroy(struct host *host);
void host_start(struct host *host);
void host_stop(struct host *host);
struct acme_figures host_describe(const struct host *host, struct arena *arena);
const char *host_path(const struct host *host, const char *file, struct arena *arena);

/* Checks a key and its chain, in PEM, and makes them the stored certificate. */
bool host_store(struct host *host, struct slice pem, struct error *error);
bool host_save_record(struct host *host, struct error *error);

struct order_failure {
    struct error error;
    bool counts;        /* against the authority's limits, perhaps */
    double retry_after; /* the seconds that the authority asked for, or 0 */
};

/* These end an order and a request for renewal info. `failure` is NULL on success. */
void host_order_ended(struct host *host, const struct order_failure *failure);
void host_set_renewal_window(struct host *host, double start, double end, double valid_for);

/* order.c and renewal_info.c. Neither ends within the call that starts it. */
struct order *order_start(struct host *host);
bool order_counts(const struct order *order); /* against the authority's limits, so far */
void order_free(struct order *order);
struct renewal_info *renewal_info_start(struct host *host);
void renewal_info_free(struct renewal_info *renewal_info);

/* challenges.c. Every replica answers those that are in the folder, within this time. */
#define CHALLENGE_SPREAD (1250 * MILLISECOND)
void challenges_poll(struct timer *timer);
bool challenge_publish(struct host *host, struct slice key_authorization, struct error *error);
void challenge_withdraw(struct host *host);
void challenge_forget(struct host *host);

static inline double wall_seconds(void)
{
    return in_seconds(clock_wall());
}
