#include "linkd/filters/dry_run.h"

#include "edits.h"
#include "forwarding.h"
#include "proxy.h"

/* What a filter that admits the request would keep from the upstream. */
static struct slice credential_of(const struct auth_settings *auth)
{
    if (auth->api_keys)
        return slice_of(auth->api_keys->header);
    const bool is_withheld = (auth->basic && !auth->basic->pass_credentials) ||
                             (auth->jwt && !auth->jwt->pass_credentials);
    return is_withheld ? SLICE("Authorization") : SLICE("");
}

bool dry_run_forwarding(struct exchange *exchange, struct slice *host)
{
    struct request_context *context = context_of(exchange);
    if (context->route->settings->auth)
        context->credential = credential_of(context->route->settings->auth);
    make_upstream_headers(exchange);
    const bool is_valid = edit_upstream_headers(exchange);
    *host = proxy_take_host(exchange);
    return is_valid;
}
