#include "client.h"

#include <errno.h>

/* Only libcurl can go through a proxy. Elsewhere it leaves to the native client what it has no
 * good way to do: both directions at once, or trailers. A tunnel and a login take over their
 * connection, which only the native HTTP/1.1 allows. */
const struct client *client_for(const struct attempt *attempt)
{
    const struct upstream_request *request = attempt->request;
    if (attempt->endpoint->proxy)
        return &libcurl_client;
    if (request->is_grpc)
        return &http2_client;
    if (request->upgrade.len > 0 || attempt->affinity)
        return &http1_client;
    if (attempt->policy->protocol == UPSTREAM_HTTP2)
        return &http2_client;
    const bool is_plain = !attempt->body_streams && !request->trailers;
    return attempt->policy->client == CLIENT_LIBCURL && is_plain ? &libcurl_client : &http1_client;
}

void attempt_fail_to_connect(struct attempt *attempt, int error)
{
    attempt_fail(attempt, REASON_UPSTREAM_REFUSED, strerror(error));
    attempt->is_blameless = error == EMFILE || error == ENFILE || error == ENOBUFS ||
                            error == ENOMEM || error == EADDRNOTAVAIL;
    /* EAGAIN is a Unix socket's full backlog. */
    attempt->met_shortage = attempt->is_blameless || error == EAGAIN;
}

bool attempt_deliver(struct attempt *attempt, struct chain *body)
{
    const bool fits = body->len == 0 || attempt->ops->data(attempt, body);
    if (!fits)
        attempt_fail_locally(attempt, REASON_UPSTREAM_INVALID, "its response is too large to hold");
    chain_clear(body);
    return fits;
}
