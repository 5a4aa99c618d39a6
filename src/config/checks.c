#include "linkd/config/checks.h"

/* The innermost level of the chain that has a rule, or NULL. */
static const struct access_rules *first_rules(const struct access_rules *rules)
{
    while (rules && !rules->allow.count && !rules->deny.count && !rules->rate_limit)
        rules = rules->outer;
    return rules;
}

bool access_is_restricted(const struct access_rules *rules)
{
    return first_rules(rules) != NULL;
}

bool access_has_rate_limit(const struct access_rules *rules)
{
    return rules && (rules->rate_limit || access_has_rate_limit(rules->outer));
}

bool checks_are_shared(const struct route_settings *own, const struct route_settings *other)
{
    if (other->auth && !(other->group && other->auth == own->auth))
        return false;
    const struct access_rules *wanted = first_rules(&other->access), *rules = &own->access;
    while (rules && rules != wanted)
        rules = rules->outer;
    return rules == wanted;
}

static bool same_text(const char *a, const char *b)
{
    return slice_equal(slice_of(a), slice_of(b));
}

static bool same_texts(struct strings a, struct strings b)
{
    if (a.count != b.count)
        return false;
    for (size_t i = 0; a.items != b.items && i < a.count; i++)
        if (!same_text(a.items[i], b.items[i]))
            return false;
    return true;
}

static bool same_auth(const struct auth_settings *a, const struct auth_settings *b)
{
    if (a->forward && b->forward)
        return a->forward->upstream_index == b->forward->upstream_index &&
               same_text(a->forward->path, b->forward->path);
    if (a->jwt && b->jwt)
        return same_text(a->jwt->jwks, b->jwt->jwks) && same_text(a->jwt->issuer, b->jwt->issuer) &&
               same_texts(a->jwt->audience, b->jwt->audience);
    if (a->basic && b->basic)
        return same_text(a->basic->file, b->basic->file);
    return a->api_keys && b->api_keys && same_text(a->api_keys->file, b->api_keys->file);
}

static bool same_limit(const struct rate_limit_settings *a, const struct rate_limit_settings *b)
{
    return a->interval == b->interval && a->burst == b->burst && a->by.kind == b->by.kind &&
           same_text(a->by.header, b->by.header);
}

static bool chain_covers(const struct access_rules *own, const struct access_rules *wanted)
{
    bool allow = wanted->allow.count == 0, deny = wanted->deny.count == 0;
    bool limit = wanted->rate_limit == NULL;
    for (; own; own = own->outer) {
        allow = allow || same_texts(own->allow, wanted->allow);
        deny = deny || same_texts(own->deny, wanted->deny);
        limit = limit || (own->rate_limit && same_limit(own->rate_limit, wanted->rate_limit));
    }
    return allow && deny && limit;
}

bool checks_cover(const struct route_settings *own, const struct route_settings *other)
{
    if (other->auth && !(own->auth && same_auth(own->auth, other->auth)))
        return false;
    for (const struct access_rules *wanted = &other->access; wanted; wanted = wanted->outer)
        if (!chain_covers(&own->access, wanted))
            return false;
    return true;
}
