#include "upload.h"

#define MAX_COPY ((int64_t)MIB)

/* What gRPC's servers let a stream send before they have looked at it. */
#define MAX_UNANSWERED_COPY (4 * MIB)

void upload_init(struct upload *upload, const struct fetch_params *params,
                 struct block_store *store)
{
    const int64_t length = params->request.body_length;
    *upload = (struct upload){.length = length, .held.store = store};
    if (params->body)
        chain_move(&upload->held, params->body);
    upload->has_ended = params->body || length == BODY_ABSENT || length == 0;
    if (upload->has_ended)
        return;
    upload->source = params->source;
    upload->keeps_copy = length > 0 && length <= MAX_COPY &&
                         method_is_idempotent(params->request.method) &&
                         !block_store_is_spent(store);
}

void upload_keep_copy(struct upload *upload)
{
    upload->keeps_copy_for_now = true;
}

void upload_rewind(struct upload *upload)
{
    ASSERT(upload_can_rewind(upload));
    upload->owes_held = upload->held.len > 0;
}

bool upload_can_rewind(const struct upload *upload)
{
    return !upload->source || upload->held.len == upload->taken;
}

bool upload_stays_whole(const struct upload *upload)
{
    return !upload->source || upload->keeps_copy;
}

static void take_from_source(struct upload *upload, struct chain *out)
{
    const enum flow flow = upload->source->take(upload->source, out);
    upload->taken += out->len;
    upload->has_ended = flow == FLOW_ENDED || (int64_t)upload->taken == upload->length;
    if (upload->keeps_copy_for_now && !upload->keeps_copy && out->len > 0 &&
        upload->held.len > (block_store_is_tight(upload->held.store) ? 0 : MAX_UNANSWERED_COPY))
        upload_forget(upload);
    if (upload->keeps_copy || upload->keeps_copy_for_now)
        chain_share(&upload->held, out);
}

enum flow upload_take(struct upload *upload, struct chain *out)
{
    if (upload->owes_held)
        chain_share(out, &upload->held);
    else if (!upload->has_ended)
        take_from_source(upload, out);
    upload->owes_held = false;
    return upload->has_ended ? FLOW_ENDED : FLOW_OPEN;
}

void upload_forget(struct upload *upload)
{
    upload->keeps_copy = upload->keeps_copy_for_now = false;
    if (!upload->owes_held)
        chain_clear(&upload->held);
}
