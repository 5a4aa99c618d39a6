/* The forms that ACME gives to bytes: base64url, JSON and signed messages. */
#pragma once

#include "linkd/base/arena.h"

#include <cjose/cjose.h>
#include <jansson.h>

struct slice base64url(const void *bytes, size_t len, struct arena *arena);
bool is_base64url(struct slice text);

/* Takes `value`, and spells it with no spaces and its keys in order. */
struct slice json_canonical(json_t *value, struct arena *arena);

/* An elliptic key's public part, with only the members that its thumbprint covers (RFC 7638). NULL
 * if it has none, as when the private part is zero. */
json_t *jwk_public(const cjose_jwk_t *key);

/* A flattened JWS. It takes `header`, which must name an algorithm that suits the key. */
json_t *jws_sign(const cjose_jwk_t *key, json_t *header, struct slice payload);
