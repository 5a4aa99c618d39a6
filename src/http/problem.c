/* Under overload most answers are these, so they are pieced together without a JSON library. */
#include "linkd/http/problem.h"

/* clang-format off */
static const struct {
    struct slice proxy_status;
    struct slice members; /* those of the document that the reason alone decides */
} texts[REASON_COUNT] = {
#define X(ID, name, status, proxy_error, detail) \
    [REASON_##ID] = { \
        SLICE_INIT("linkd; error=" proxy_error), \
        SLICE_INIT("\"status\":" #status ",\"detail\":\"" detail "\",\"reason\":\"" #name "\""), \
    },
    REASONS(X)
#undef X
};
/* clang-format on */

void problem_mark(struct response *response, struct arena *arena, enum reason reason)
{
    ASSERT(reason);
    headers_add(&response->headers, arena, HEADER_PROXY_STATUS, texts[reason].proxy_status);
    if (reason_info(reason)->status == 503)
        headers_add(&response->headers, arena, HEADER_RETRY_AFTER, SLICE("1"));
}

static void append_escaped(struct chain *body, struct slice text)
{
    size_t start = 0;
    for (size_t i = 0; i < text.len; i++) {
        const unsigned char c = (unsigned char)text.at[i];
        if (c >= ' ' && c <= '~' && c != '"' && c != '\\')
            continue;
        chain_append(body, slice_from(slice_upto(text, i), start));
        chain_printf(body, "\\u%04x", c);
        start = i + 1;
    }
    chain_append(body, slice_from(text, start));
}

void problem_describe(struct response *response, struct chain *body, struct arena *arena,
                      enum reason reason, struct slice request_id)
{
    response->status = reason_info(reason)->status;
    headers_add(&response->headers, arena, HEADER_CONTENT_TYPE, SLICE("application/problem+json"));
    problem_mark(response, arena, reason);

    chain_append(body, SLICE("{\"title\":\""));
    chain_append(body, status_phrase(response->status));
    chain_append(body, SLICE("\","));
    chain_append(body, texts[reason].members);
    chain_append(body, SLICE(",\"request_id\":\""));
    append_escaped(body, request_id);
    chain_append(body, SLICE("\"}\n"));
}
