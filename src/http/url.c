#include "linkd/http/url.h"

#include "linkd/base/address.h"

static void split_after_slashes(struct slice rest, struct url *url)
{
    url->authority = slice_before(slice_before(rest, '/'), '?');
    url->target = slice_from(rest, url->authority.len);
}

bool url_split(struct slice text, struct url *url)
{
    const bool is_https = slice_starts_with_nocase(text, SLICE("https://"));
    if (!is_https && !slice_starts_with_nocase(text, SLICE("http://")))
        return false;
    url->is_https = is_https;
    split_after_slashes(slice_from(text, strlen(is_https ? "https://" : "http://")), url);
    return true;
}

bool url_split_reference(struct slice text, struct url *url)
{
    if (!slice_starts_with(text, SLICE("//")))
        return url_split(text, url);
    split_after_slashes(slice_from(text, strlen("//")), url);
    return true;
}

uint64_t authority_port(struct slice authority, bool is_https)
{
    uint64_t port;
    return slice_to_u64(authority_split(authority).port, &port) ? port : default_port(is_https);
}
