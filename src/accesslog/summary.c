#include "linkd/accesslog/summary.h"

static nanos time_in_queue(const struct call *call)
{
    if (!call)
        return 0;
    const struct stage *stage = &call->relay.stage;
    const nanos left_at = stage->job.started_at ? stage->job.started_at : stage->ended_at;
    return MAX(left_at - stage->job.submitted_at, 0);
}

static nanos time_in_slot(const struct call *call)
{
    if (!call || !call->relay.stage.job.started_at)
        return NOT_REACHED;
    return MAX(call->relay.stage.ended_at - call->relay.stage.job.started_at, 0);
}

struct summary summarise(const struct exchange *exchange)
{
    const struct request_context *context = context_of(exchange);
    const bool was_submitted = context->auth_call || context->call;
    struct summary summary = {
        .status = exchange->answer ? exchange->answer->head.status
                                   : reason_info(exchange->reason)->status,
        .queue_time = was_submitted
                          ? time_in_queue(context->auth_call) + time_in_queue(context->call)
                          : NOT_REACHED,
        .auth_time = time_in_slot(context->auth_call),
        .upstream_time = time_in_slot(context->call),
        .total_time = MAX(exchange->ended_at - exchange->began_at, 0),
    };
    const struct relay *relay = context->call ? &context->call->relay : NULL;
    const nanos head_at = relay && relay->is_stream ? relay->passed_on_at : 0;
    summary.upstream_latency =
        head_at ? head_at - relay->stage.job.started_at : summary.upstream_time;
    summary.total_latency = head_at ? head_at - exchange->began_at : summary.total_time;
    return summary;
}
