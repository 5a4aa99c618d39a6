#include "pools_from.h"

#include "report.h"

#include <jansson.h>

#define MAX_DOCUMENT_BYTES MIB
#define FETCH_TIMEOUT (5 * SECOND)

static void keep_document(struct pools_from *centre, struct slice document)
{
    arena_free(&centre->arena);
    centre->document = document.len ? arena_copy(&centre->arena, document) : SLICE("");
}

static bool use_document(struct pools_from *centre, struct slice document, struct error *error)
{
    if (document.len == 0)
        return error_set(error, "the document is empty");
    if (slice_equal(document, centre->document))
        return true;
    if (!centre->take(centre, document, error))
        return false;
    keep_document(centre, document);
    return true;
}

/* Nacos answers `{"code": 0, "data": {"content": DOCUMENT}}`. Its API v2 has it as `data`. */
static bool use_envelope(struct pools_from *centre, const json_t *envelope, struct error *error)
{
    const json_int_t code = json_integer_value(json_object_get(envelope, "code"));
    if (code != 0)
        return error_set(error, "the source answered with the code %" JSON_INTEGER_FORMAT, code);
    const json_t *data = json_object_get(envelope, "data");
    const json_t *content = json_is_object(data) ? json_object_get(data, "content") : data;
    return use_document(centre, slice_of(json_string_value(content)), error);
}

static bool use_result(struct pools_from *centre, const struct download_result *result,
                       struct error *error)
{
    if (result->error)
        return error_set(error, "%s", result->error);
    if (result->status != 200)
        return error_set(error, "the source answered %u", result->status);

    json_t *json = json_loadb(result->body.at, result->body.len, 0, NULL);
    const bool is_wrapped = json_object_get(json, "code") || json_object_get(json, "data");
    const bool used =
        is_wrapped ? use_envelope(centre, json, error) : use_document(centre, result->body, error);
    json_decref(json);
    return used;
}

/* Trouble is logged when it starts and when it changes, and never with the URL, which may hold a
 * token. NULL is none. */
static void note_poll(struct pools_from *centre, const struct error *trouble)
{
    struct pools_from_figures *figures = &centre->figures;
    if (trouble && (!figures->last_failed || strcmp(trouble->text, centre->trouble.text) != 0)) {
        centre->trouble = *trouble;
        report_error(LEVEL_WARNING, "pools_from failed, and the pools stay as they are", trouble);
    } else if (!trouble && figures->last_failed) {
        log_info("pools_from works again");
    }
    figures->polls++;
    figures->failures += trouble != NULL;
    figures->last_failed = trouble != NULL;
    figures->last_error = trouble ? centre->trouble.text : NULL;
}

static void on_fetched(const struct download_result *result, void *context)
{
    struct pools_from *centre = context;
    centre->download = NULL;
    timer_set(&centre->poll, centre->asked_at + centre->settings->interval);
    struct error error;
    note_poll(centre, use_result(centre, result, &error) ? NULL : &error);
}

static void on_poll(struct timer *timer)
{
    struct pools_from *centre = CONTAINER_OF(timer, struct pools_from, poll);
    const struct download_request request = {
        .url = centre->settings->url,
        .headers = centre->settings->headers,
        .timeout = FETCH_TIMEOUT,
        .max_body = MAX_DOCUMENT_BYTES,
        .done = on_fetched,
        .context = centre,
    };
    centre->asked_at = clock_now();
    centre->download = download_start(centre->control, &request);
}

void pools_from_init(struct pools_from *centre, struct loop *control, take_pools *take)
{
    *centre = (struct pools_from){.document = SLICE(""), .control = control, .take = take};
    timer_init(&centre->poll, control, "polling pools_from", on_poll);
}

static void stop_polling(struct pools_from *centre)
{
    if (centre->download)
        download_cancel(centre->download);
    centre->download = NULL;
    timer_cancel(&centre->poll);
}

void pools_from_configure(struct pools_from *centre, const struct pools_from_settings *settings)
{
    centre->settings = settings;
    if (settings)
        return;
    stop_polling(centre);
    keep_document(centre, SLICE(""));
    centre->figures = (struct pools_from_figures){0};
}

void pools_from_poll_now(struct pools_from *centre)
{
    if (!centre->settings)
        return;
    stop_polling(centre);
    timer_set(&centre->poll, clock_now());
}
