#include "linkd/http/signature.h"

/* S3's older form, Azure's, the IETF's draft, and S3's newer form under any store's name. */
static bool is_signature(struct slice authorization)
{
    return slice_starts_with_nocase(authorization, SLICE("AWS ")) ||
           slice_starts_with_nocase(authorization, SLICE("SharedKey")) ||
           slice_starts_with_nocase(authorization, SLICE("Signature ")) ||
           slice_contains(authorization, SLICE("SignedHeaders="));
}

bool request_is_signed(const struct headers *request)
{
    const struct header *authorization = headers_find(request, HEADER_AUTHORIZATION);
    return (authorization && is_signature(authorization->value)) ||
           headers_find_named(request, SLICE("Signature")); /* RFC 9421 */
}
