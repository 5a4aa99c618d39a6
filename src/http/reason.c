#include "linkd/http/reason.h"

#include "linkd/base/core.h"

/* clang-format off */
static const struct reason_info reasons[REASON_COUNT] = {
    [REASON_NONE] = {"", "", "", 0},
#define X(ID, name, status, proxy_error, detail) \
    [REASON_##ID] = {#name, proxy_error, detail, status},
    REASONS(X)
#undef X
};
/* clang-format on */

const struct reason_info *reason_info(enum reason reason)
{
    ASSERT(reason < REASON_COUNT);
    return &reasons[reason];
}
