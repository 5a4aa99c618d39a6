/* What urls.c and server_urls.c both use to check a URL's parts. */
#pragma once

#include "values.h"

static inline bool has_any(struct slice text, const char *characters)
{
    for (; *characters; characters++)
        if (slice_has(text, *characters))
            return true;
    return false;
}

static inline bool ends_with(struct slice text, char c)
{
    return text.len > 0 && text.at[text.len - 1] == c;
}

static inline struct slice without_final_slashes(struct slice text)
{
    while (text.len > 1 && ends_with(text, '/'))
        text.len--;
    return text;
}

fault check_visible(struct slice text);

/* Takes `http://` or `https://` off the front. */
bool take_scheme(struct slice *text, bool *is_https);

fault normalise_host_name(struct slice *host, struct arena *scratch);

/* `port` is left alone if there is none. */
fault parse_authority(struct slice text, struct slice *host, uint16_t *port, struct arena *scratch);
