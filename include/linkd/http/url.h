/* The parts of an http or https URL, as they were written. Nothing here checks them. */
#pragma once

#include "linkd/base/slice.h"

struct url {
    bool is_https;
    struct slice authority;
    struct slice target; /* all that follows; it is empty, or starts with `/` or `?` */
};

/* False unless `text` starts with one of the two schemes, in any letter case. The caller takes off
 * any fragment first. */
bool url_split(struct slice text, struct url *url);

/* The same, but it also takes `//host/path`, for which it leaves `is_https` as it was. */
bool url_split_reference(struct slice text, struct url *url);

static inline uint16_t default_port(bool is_https)
{
    return is_https ? 443 : 80;
}

/* The one that `authority` names, or else the scheme's. */
uint64_t authority_port(struct slice authority, bool is_https);
