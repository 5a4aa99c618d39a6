/* API keys, of which linkd knows only the SHA-256 digests. Once loaded, any thread may ask. */
#pragma once

#include "linkd/config/settings.h"
#include "linkd/http/headers.h"

struct api_keys;

/* Reads the file, so never on a loop. An error names the file, and the line at fault. */
struct api_keys *api_keys_load(const char *file, struct error *error);
void api_keys_destroy(struct api_keys *keys);

/* The name of the key among a request's headers. Empty if it has none, several, or a wrong one. */
struct slice api_keys_identify(const struct api_keys *keys, const struct api_key_settings *settings,
                               const struct headers *headers);

/* The WWW-Authenticate of a refusal. */
struct slice api_key_challenge(const struct api_key_settings *settings, struct arena *arena);
