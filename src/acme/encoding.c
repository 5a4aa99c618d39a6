#include "encoding.h"

#include "linkd/base/json.h"

#include <stdlib.h>

struct slice base64url(const void *bytes, size_t len, struct arena *arena)
{
    char *text;
    size_t text_len;
    ASSERT(cjose_base64url_encode(bytes, len, &text, &text_len, NULL));
    const struct slice copy = arena_copy(arena, (struct slice){text, text_len});
    cjose_get_dealloc()(text);
    return copy;
}

bool is_base64url(struct slice text)
{
    static const struct slice digits =
        SLICE_INIT("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_");
    for (size_t i = 0; i < text.len; i++)
        if (!slice_has(digits, text.at[i]))
            return false;
    return text.len > 0;
}

struct slice json_canonical(json_t *value, struct arena *arena)
{
    char *text = json_dumps(value, JSON_COMPACT | JSON_SORT_KEYS | JSON_ENCODE_ANY);
    ASSERT(text);
    const struct slice copy = arena_copy(arena, slice_of(text));
    free(text);
    json_decref(value);
    return copy;
}

json_t *jwk_public(const cjose_jwk_t *key)
{
    cjose_err ignored;
    char *text = cjose_jwk_to_json(key, false, &ignored);
    json_t *all = json_loads(text, 0, NULL);
    json_t *public =
        json_pack("{s:s, s:s, s:s, s:s}", "crv", json_text(all, "crv"), "kty",
                  json_text(all, "kty"), "x", json_text(all, "x"), "y", json_text(all, "y"));
    json_decref(all);
    cjose_get_dealloc()(text);
    return public;
}

static cjose_header_t *header_from(json_t *members)
{
    cjose_err ignored;
    cjose_header_t *header = cjose_header_new(&ignored);
    struct arena arena = {0};
    for (void *at = json_object_iter(members); at; at = json_object_iter_next(members, at)) {
        const char *name = json_object_iter_key(at);
        json_t *value = json_object_iter_value(at);
        ASSERT(json_is_string(value)
                   ? cjose_header_set(header, name, json_string_value(value), &ignored)
                   : cjose_header_set_raw(header, name,
                                          json_canonical(json_incref(value), &arena).at, &ignored));
    }
    arena_free(&arena);
    return header;
}

json_t *jws_sign(const cjose_jwk_t *key, json_t *header, struct slice payload)
{
    static const char *const parts[] = {"protected", "payload", "signature"};
    cjose_err ignored;
    cjose_header_t *protected = header_from(header);
    cjose_jws_t *jws =
        cjose_jws_sign(key, protected, (const uint8_t *)payload.at, payload.len, &ignored);
    const char *compact;
    ASSERT(jws && cjose_jws_export(jws, &compact, &ignored));

    json_t *flattened = json_object();
    struct slice rest = slice_of(compact), part;
    for (size_t i = 0; i < COUNT_OF(parts) && slice_next(&rest, '.', &part); i++)
        json_object_set_new(flattened, parts[i], json_stringn(part.at, part.len));
    cjose_jws_release(jws);
    cjose_header_release(protected);
    json_decref(header);
    return flattened;
}
