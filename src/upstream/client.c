#include "client.h"

#include <errno.h>

/* Only libcurl can go through a proxy. Elsewhere it leaves to the native client what it has no
 * good way to do: a tunnel, both directions at once, or a connection that follows its client. */
const struct client *client_for(const struct attempt *attempt)
{
    if (attempt->endpoint->proxy)
        return &libcurl_client;
    const bool is_plain =
        attempt->request->upgrade.len == 0 && !attempt->body_streams && !attempt->affinity;
    return attempt->policy->client == CLIENT_LIBCURL && is_plain ? &libcurl_client : &http1_client;
}

void attempt_fail_to_connect(struct attempt *attempt, int error)
{
    attempt_fail(attempt, REASON_UPSTREAM_REFUSED, strerror(error));
    attempt->is_blameless = error == EMFILE || error == ENFILE || error == ENOBUFS ||
                            error == ENOMEM || error == EADDRNOTAVAIL;
    /* EAGAIN is a Unix socket's full backlog. */
    attempt->was_turned_away = attempt->is_blameless || error == EAGAIN;
}
