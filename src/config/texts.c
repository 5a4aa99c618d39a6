/* The types of text that are no part of a URL. Most end up in a header or a log. */
#include "values.h"

#include "wording.h"

#include "linkd/base/utf8.h"
#include "linkd/http/headers.h"

#include <ctype.h>
#include <limits.h>

enum { NAME_MAX_BYTES = 64, LABEL_MAX_BYTES = 256, HEADER_VALUE_MAX_BYTES = 16384 };

static fault normalise_name(struct scalar *in)
{
    const struct slice text = in->text;
    if (text.len == 0 || text.len > NAME_MAX_BYTES)
        return text.len ? "is too long" : "is empty";
    for (size_t i = 0; i < text.len; i++)
        if (!isalnum((unsigned char)text.at[i]) && (i == 0 || !strchr("_-.", text.at[i])))
            return "is not a valid name";
    return NULL;
}

static fault check_line(struct slice text, size_t most)
{
    if (text.len == 0 || text.len > most)
        return text.len ? "is too long" : "is empty";
    return has_control(text) ? "has a control character" : NULL;
}

static fault normalise_label(struct scalar *in)
{
    /* The file is UTF-8, but the environment need not be. */
    if (!utf8_is_valid(in->text))
        return "is not UTF-8";
    return check_line(in->text, LABEL_MAX_BYTES);
}

static fault check_path(struct scalar *in)
{
    if (slice_starts_with(in->text, SLICE("~/")))
        return "starts with ~, which only a shell expands";
    return check_line(in->text, PATH_MAX - 1);
}

static fault normalise_file(struct scalar *in)
{
    const fault found = check_path(in);
    if (found)
        return found;
    in->text = path_resolve(in, in->text);
    return check_line(in->text, PATH_MAX - 1);
}

static fault normalise_log_target(struct scalar *in)
{
    if (slice_equal_nocase(in->text, SLICE("stdout"))) {
        in->text = SLICE("stdout");
        return NULL;
    }
    if (means_on(in->text) || slice_equal(in->text, SLICE("-")))
        return "does not say where to log";
    if (slice_equal_nocase(in->text, SLICE("stderr")))
        return "would be a file of that name (standard error is /dev/stderr)";
    return normalise_file(in);
}

static fault normalise_pid_file(struct scalar *in)
{
    return means_on(in->text) ? "does not say where" : normalise_file(in);
}

static fault normalise_body(struct scalar *in)
{
    return in->text.len > MIB ? "is too long" : NULL;
}

static fault normalise_settable_header(struct scalar *in)
{
    const enum header_id id = header_identify(in->text);
    if (header_is_hop_by_hop(id) || id == HEADER_CONTENT_LENGTH || id == HEADER_TRANSFER_ENCODING ||
        id == HEADER_EXPECT)
        return "frames a message or belongs to one connection, so linkd manages it";
    if (id == HEADER_X_REQUEST_TIMEOUT_MS)
        return "carries the time that is left of `deadline`, so linkd manages it";
    return is_token(in->text) && in->text.len <= LABEL_MAX_BYTES ? NULL : "is not a header's name";
}

static fault normalise_own_header(struct scalar *in)
{
    return header_identify(in->text) == HEADER_HOST ? "is needed in every request"
                                                    : normalise_settable_header(in);
}

static fault normalise_removable_header(struct scalar *in)
{
    return header_identify(in->text) == HEADER_EXPECT ? NULL : normalise_own_header(in);
}

static fault normalise_custom_header(struct scalar *in)
{
    const enum header_id id = header_identify(in->text);
    return id == HEADER_OTHER || id == HEADER_AUTHORIZATION ? normalise_settable_header(in)
                                                            : "has another use";
}

/* Only those that people copy into headers, since a `$` may well be meant. */
static bool has_nginx_variable(struct slice text)
{
    static const char *const names[] = {"$host",     "$http_",  "$proxy_",  "$remote_",
                                        "$request_", "$scheme", "$server_", "$upstream_"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (slice_contains(text, slice_of(names[i])))
            return true;
    return false;
}

static fault normalise_header_value(struct scalar *in)
{
    in->text = slice_trim(in->text);
    if (has_nginx_variable(in->text))
        return "has an nginx variable, which would be sent as written (linkd adds the forwarding "
               "headers itself, and has {host}, {client}, {scheme} and {request_id})";
    if (in->text.len > HEADER_VALUE_MAX_BYTES)
        return "is too long";
    return is_field_value(in->text) ? NULL : "has a line break or another control character";
}

static fault normalise_media_type(struct scalar *in)
{
    const struct slice essence = slice_trim(slice_before(in->text, ';'));
    const size_t slash = slice_find(essence, '/');
    if (!is_token(slice_upto(essence, slash)) || !is_token(slice_from(essence, slash + 1)))
        return "is not a media type";
    return normalise_header_value(in);
}

/* Any method may be routed, so a typo would go unseen, and leave the one that was meant to another
 * route, perhaps an open one. NULL if `method` looks like no typo. */
static const char *method_meant_by(struct slice method)
{
    static const char *const common[] = {"GET",   "HEAD",   "POST",   "PUT",
                                         "PATCH", "DELETE", "OPTIONS"};
    static const char *const real[] = {"BATCH", "BDELETE", "WATCH"};
    for (size_t i = 0; i < COUNT_OF(real); i++)
        if (slice_equal(method, slice_of(real[i])))
            return NULL;
    for (size_t i = 0; i < COUNT_OF(common); i++)
        if (edit_distance(method, slice_of(common[i])) == 1)
            return common[i];
    return NULL;
}

static fault normalise_method(struct scalar *in)
{
    if (slice_equal(in->text, SLICE("*")) || slice_equal_nocase(in->text, SLICE("all")) ||
        slice_equal_nocase(in->text, SLICE("any")))
        return "is not a method (leave `methods` out to take all)";
    if (in->text.len == 0)
        return "is empty";
    char *upper = arena_text(in->scratch, in->text.len);
    for (size_t i = 0; i < in->text.len; i++) {
        const unsigned char c = (unsigned char)in->text.at[i];
        if (!isalnum(c) && c != '-' && c != '_')
            return "is not one method (a list is written [GET, POST])";
        upper[i] = (char)toupper(c);
    }
    in->text.at = upper;
    const char *meant = method_meant_by(in->text);
    return meant ? arena_printf(in->scratch, "looks misspelt (did you mean %s?)", meant).at : NULL;
}

static fault normalise_proxy(struct scalar *in)
{
    struct network network;
    struct address_text text;
    if (slice_equal_nocase(in->text, SLICE("unix")))
        in->text = SLICE("unix");
    else if (network_parse(slice_trim(in->text), &network))
        in->text = arena_copy(in->scratch, network_format(&network, &text));
    else
        return "is not a network";
    return NULL;
}

const struct type name_type = {
    TEXT_TYPE(normalise_name, "a name: a letter or digit, then up to 63 of those, _, - or .")};
const struct type label_type = {TEXT_TYPE(normalise_label, "one line of up to 256 bytes")};
const struct type file_type = {TEXT_TYPE(normalise_file, "a file's path"), .is_watched = true};
const struct type folder_type = {TEXT_TYPE(normalise_file, "a folder's path")};
const struct type pid_file_type = {TEXT_TYPE(normalise_pid_file, "a file's path")};
const struct type include_type = {
    TEXT_TYPE(check_path, "a file's path, or a pattern with the shell's wildcards")};
const struct type log_target_type = {TEXT_TYPE(normalise_log_target, "stdout or a file's path")};
const struct type body_type = {TEXT_TYPE(normalise_body, "text of up to 1MiB"),
                               .keeps_lines = true};
const struct type custom_header_type = {
    TEXT_TYPE(normalise_custom_header, "the name of a header with no other meaning")};
const struct type settable_header_type = {
    TEXT_TYPE(normalise_settable_header, "an end-to-end header's name")};
const struct type own_header_type = {
    TEXT_TYPE(normalise_own_header, "an end-to-end header's name, other than Host")};
const struct type removable_header_type = {
    TEXT_TYPE(normalise_removable_header, "an end-to-end header's name, other than Host")};
const struct type header_value_type = {
    TEXT_TYPE(normalise_header_value, "one line of up to 16KiB")};
const struct type media_type_type = {
    TEXT_TYPE(normalise_media_type, "a media type, such as application/json")};
const struct type method_type = {TEXT_TYPE(normalise_method, "an HTTP method, such as GET")};
const struct type proxy_type = {
    TEXT_TYPE(normalise_proxy, "an IP address, a network such as 10.0.0.0/8, or unix")};
