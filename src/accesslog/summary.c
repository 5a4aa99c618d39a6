#include "linkd/accesslog/summary.h"

static nanos time_in_queue(const struct subscription *fetch)
{
    if (!fetch)
        return 0;
    const struct stage *stage = &fetch->stage;
    const nanos left_at = stage->job->started_at ? stage->job->started_at : stage->ended_at;
    return MAX(left_at - stage->job->submitted_at, 0);
}

static nanos time_in_slot(const struct subscription *fetch)
{
    if (!fetch || !fetch->stage.job->started_at)
        return NOT_REACHED;
    return MAX(fetch->stage.ended_at - fetch->stage.job->started_at, 0);
}

static unsigned status_of(const struct exchange *exchange)
{
    const bool hides_refusal =
        exchange->request.is_grpc && exchange->response == &exchange->own_response &&
        headers_find(&exchange->response->head.headers, HEADER_GRPC_STATUS) && exchange->reason;
    return exchange->response && !hides_refusal ? exchange->response->head.status
                                                : reason_info(exchange->reason)->status;
}

static enum grpc_status grpc_status_of(const struct exchange *exchange)
{
    const struct subscription *subscription = context_of(exchange)->fetch;
    if (!exchange->request.is_grpc)
        return GRPC_NONE;
    if (exchange->reason)
        return grpc_status_of_reason(exchange->reason);
    return subscription ? subscription->fetch->grpc_status : GRPC_NONE;
}

struct summary summarise(const struct exchange *exchange)
{
    const struct request_context *context = context_of(exchange);
    const bool was_submitted = context->auth_fetch || context->fetch;
    struct summary summary = {
        .status = status_of(exchange),
        .grpc_status = grpc_status_of(exchange),
        .queue_time = was_submitted
                          ? time_in_queue(context->auth_fetch) + time_in_queue(context->fetch)
                          : NOT_REACHED,
        .auth_time = time_in_slot(context->auth_fetch),
        .upstream_time = time_in_slot(context->fetch),
        .total_time = MAX(exchange->ended_at - exchange->began_at, 0),
    };
    const nanos head_at = context->fetch ? context->fetch->streamed_at : 0;
    summary.upstream_latency =
        head_at ? head_at - context->fetch->stage.job->started_at : summary.upstream_time;
    summary.total_latency = head_at ? head_at - exchange->began_at : summary.total_time;
    return summary;
}
