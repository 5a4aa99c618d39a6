/* A listener's `proxy_protocol`: a connection's first bytes say whose it is. */
#include "internal.h"

#include "linkd/base/log.h"
#include "linkd/net/proxy_header.h"

#include <stdlib.h>

static bool is_trusted(const struct server *server, const struct peer *peer)
{
    return peer->is_unix ? server->trusts_unix_peers
                         : networks_contain(server->trusted_proxies.items,
                                            server->trusted_proxies.count, &peer->ip);
}

/* No protocol is known yet in which to answer. */
static void refuse(struct connection *connection, struct slice *bytes, const char *why)
{
    struct address_text text;
    const struct peer *peer = &connection->peer;
    log_limited(LEVEL_WARNING, "proxy_protocol: closed a connection from %s, %s",
                peer->is_unix ? "a Unix socket" : ip_format(&peer->ip, &text).at, why);
    connection->server->counters.proxy_failures++;
    connection_end(connection, ENDING_CLOSE, REASON_CLIENT_CLOSED);
    bytes->len = 0;
}

void proxy_protocol_receive(struct connection *connection, struct slice *bytes)
{
    struct proxy_header *header = connection->proxy_header;
    if (!is_trusted(connection->server, &connection->peer)) {
        refuse(connection, bytes, "which is not among trusted_proxies");
        return;
    }
    const enum proxy_event event = proxy_header_feed(header, bytes);
    if (event == PROXY_INVALID)
        refuse(connection, bytes, "which sent no valid PROXY header");
    if (event != PROXY_WHOLE)
        return;
    connection->peer.is_proxied = header->names_client;
    if (header->names_client)
        connection->peer.ip = header->client;
    free(header);
    connection->proxy_header = NULL;
}
