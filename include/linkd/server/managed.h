/* The hosts of `tls: auto`, whose certificates and challenges change while listeners stay.
 *
 * There is one set for the whole process. The control thread owns all that it points to, and may
 * free a thing as soon as the call that replaced it has returned. */
#pragma once

#include "linkd/base/table.h"
#include "linkd/net/certificate.h"

/* Any of these may be NULL. */
struct managed_host {
    const struct certificate *certificate;
    const char *key_authorization;              /* the answer to HTTP-01 */
    const struct certificate *alpn_certificate; /* and to TLS-ALPN-01 */
};

/* Takes a table from names to `struct managed_host`, in place of the last. */
void managed_choose(struct table chosen);
void managed_update(struct managed_host *host, struct managed_host values);

/* Any thread. A copy, which is empty if the host, in lower case, is under no challenge. */
struct slice managed_key_authorization(struct slice host, struct arena *arena);
