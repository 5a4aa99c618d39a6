/* The values of `tls: auto` and `acme`. */
#include "reader.h"

#include <ctype.h>

enum { LEAST_HMAC_KEY_CHARACTERS = 22, MOST_EMAIL_BYTES = 254 };

static fault normalise_certificate_source(struct scalar *in)
{
    if (!slice_equal_nocase(slice_trim(in->text), SLICE("auto")))
        return "is not allowed";
    in->text = SLICE("auto");
    return NULL;
}

static fault normalise_directory(struct scalar *in)
{
    if (!slice_starts_with_nocase(in->text, SLICE("https://")))
        return "does not start with https://";
    return slice_has(in->text, '@') ? "has a user's name" : source_url_type.normalise(in);
}

static fault normalise_email(struct scalar *in)
{
    struct slice text = slice_trim(in->text);
    if (slice_starts_with_nocase(text, SLICE("mailto:")))
        text = slice_from(text, strlen("mailto:"));
    const size_t at = slice_find(text, '@');
    if (at == 0 || at + 1 >= text.len || slice_has(slice_from(text, at + 1), '@') ||
        text.len > MOST_EMAIL_BYTES)
        return "is not one address";
    for (size_t i = 0; i < text.len; i++)
        if (!isgraph((unsigned char)text.at[i]) || strchr("<>,;?", text.at[i]))
            return "is not one plain address";
    in->text = arena_copy(in->scratch, text);
    return NULL;
}

/* Some authorities show it in plain base64, or padded. */
static fault normalise_hmac_key(struct scalar *in)
{
    struct slice text = slice_trim(in->text);
    while (text.len > 0 && text.at[text.len - 1] == '=')
        text.len--;
    char *key = (char *)arena_copy(in->scratch, text).at;
    for (char *at = key; *at; at++) {
        *at = (char)(*at == '+' ? '-' : *at == '/' ? '_' : *at);
        if (!isalnum((unsigned char)*at) && *at != '-' && *at != '_')
            return "is not base64url";
    }
    in->text = slice_of(key);
    return text.len < LEAST_HMAC_KEY_CHARACTERS || text.len % 4 == 1 ? "is cut short" : NULL;
}

const struct type certificate_source_type = {
    TEXT_TYPE(normalise_certificate_source, "auto, in place of a mapping with `cert` and `key`")};
const struct type directory_type = {TEXT_TYPE(normalise_directory, "an https URL"), .is_url = true};
const struct type email_type = {TEXT_TYPE(normalise_email, "an email address")};
const struct type hmac_key_type = {TEXT_TYPE(normalise_hmac_key, "a key in base64url")};

bool certificate_is_in_files(const void *section)
{
    return !((const struct certificate_settings *)section)->source;
}

bool has_automatic_tls(const void *section)
{
    return config_uses_acme(section);
}
