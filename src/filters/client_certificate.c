/* Keeps the routes of a listener with `client_ca` from a client that has shown no certificate.
 *
 * The handshake does that, but for a connection that is older than a reload, and was made to
 * another listener of the same name. */
#include "filter.h"

static bool is_for_certified(const struct generation *generation,
                             const struct route_settings *route)
{
    const struct config *config = generation->config;
    for (size_t i = 0; route->listener && i < config->listen.count; i++)
        if (text_equal(config->listen.items[i].name, route->listener))
            return config->listen.items[i].client_ca != NULL;
    return false;
}

static enum filter_result require_certificate(struct exchange *exchange, struct filter_state state)
{
    (void)state;
    if (exchange->peer.identity)
        return FILTER_PASS;
    exchange_fail(exchange, REASON_CERTIFICATE_REQUIRED);
    return FILTER_STOP;
}

const struct filter client_certificate_filter = {
    .applies = is_for_certified,
    .on_request = require_certificate,
    .is_guard = true,
};
