#include "linkd/config/log_fields.h"

#include "reader.h"

#include "linkd/http/headers.h"

/* The prefixes are nginx's. */
static const struct slice names[] = {
    [LOG_QUERY] = SLICE_INIT("query"),
    [LOG_SCHEME] = SLICE_INIT("scheme"),
    [LOG_LISTENER] = SLICE_INIT("listener"),
    [LOG_REQUEST_HEADER] = SLICE_INIT("http_"),
    [LOG_RESPONSE_HEADER] = SLICE_INIT("sent_http_"),
    [LOG_COOKIE] = SLICE_INIT("cookie_"),
    [LOG_PARAMETER] = SLICE_INIT("arg_"),
};

bool log_field_parse(struct slice name, enum log_source *source, struct slice *item)
{
    for (*source = 0; *source < COUNT_OF(names); ++*source) {
        const struct slice known = names[*source];
        const bool is_prefix = known.at[known.len - 1] == '_';
        *item = slice_from(name, known.len);
        if (slice_starts_with(name, known) && (is_prefix ? is_token(*item) : item->len == 0))
            return true;
    }
    return false;
}

static fault normalise_log_field(struct scalar *in)
{
    enum log_source source;
    struct slice item;
    in->text = slice_from(in->text, slice_starts_with(in->text, SLICE("$")));
    if (!log_field_parse(in->text, &source, &item))
        return "is not a field that can be added";
    if (source == LOG_REQUEST_HEADER &&
        (header_is_hop_by_hop(header_identify(item)) || header_identify(item) == HEADER_HOST))
        return "is a header that linkd does not keep";
    return in->text.len > LOG_FIELD_NAME_MAX ? "is over 48 bytes long" : NULL;
}

const struct type log_field_type = {
    TEXT_TYPE(normalise_log_field,
              "query, scheme, listener, http_NAME, sent_http_NAME, cookie_NAME or arg_NAME")};

bool check_log_fields(struct reader *reader)
{
    const struct config *config = reader->config;
    const struct origin *origin = ORIGIN(reader, config->access_log_fields);
    if (config->access_log_fields.count > LOG_FIELDS_MAX)
        return refuse_at(reader, origin, "has %zu fields; expected at most %d",
                         config->access_log_fields.count, LOG_FIELDS_MAX);
    return check_no_repeat(reader, &config->access_log_fields);
}
