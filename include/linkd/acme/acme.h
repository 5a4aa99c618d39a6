/* Gets and renews the certificates of `tls: auto` by ACME (RFC 8555), and gives them to the
 * listeners through server/managed.h. For the control thread.
 *
 * A NULL `struct acme` is that of a linkd which has never needed one, and may be given anywhere. */
#pragma once

#include "linkd/loop/loop.h"
#include "linkd/metrics/snapshot.h"

struct acme;

/* What can be known without writing anything, for `linkd -t`. */
bool acme_check(const struct config *config, struct error *error);

/* All that can fail: it makes the state folder ready, and `*acme` if there is none. It sends
 * nothing, and changes nothing that is in force. `hosts` may repeat. */
bool acme_prepare(struct acme **acme, struct loop *control, const struct config *config,
                  struct strings hosts, struct error *error);

/* After acme_prepare() with the same arguments. Stored certificates are in use when it returns, and
 * the others are ordered later. */
void acme_configure(struct acme *acme, const struct config *config, struct strings hosts);

/* Asks the authority nothing more. The certificates stay in use. */
void acme_stop(struct acme *acme);
void acme_destroy(struct acme *acme);

void acme_describe(const struct acme *acme, struct snapshot *snapshot);
