#include "linkd/http/problem.h"
#include "unit.h"

#include <ctype.h>
#include <jansson.h>

static struct arena arena;

START_TEST(known_names_are_identified_in_any_case)
{
#define X(ID, name) ck_assert_int_eq(header_identify(SLICE(name)), HEADER_##ID);
    KNOWN_HEADERS(X)
#undef X
    ck_assert_int_eq(header_identify(SLICE("cONTENT-lENGTH")), HEADER_CONTENT_LENGTH);
    ck_assert_int_eq(header_identify(SLICE("Content_Length")), HEADER_OTHER);
    ck_assert_int_eq(header_identify(SLICE("")), HEADER_OTHER);
}
END_TEST

START_TEST(every_byte_is_judged_wherever_it_stands)
{
    for (int c = 0; c < 256; c++) {
        const bool fits_token = c > 0 && c < 0x80 && (isalnum(c) || strchr("!#$%&'*+-.^_`|~", c));
        const bool fits_value = c == '\t' || (c >= ' ' && c != 0x7f);
        for (size_t len = 1; len <= 26; len++) {
            for (size_t at = 0; at < len; at++) {
                char text[] = "abcdefghijklmnopqrstuvwxyz";
                text[at] = (char)c;
                ASSERT(is_token((struct slice){text, len}) == fits_token);
                ASSERT(is_field_value((struct slice){text, len}) == fits_value);
            }
        }
    }
}
END_TEST

START_TEST(a_list_keeps_its_order_as_it_grows_and_shrinks)
{
    struct headers headers = {0};
    for (int i = 0; i < 50; i++) {
        headers_add_named(&headers, &arena, SLICE("X-Kept"), arena_printf(&arena, "%d", i));
        headers_add_named(&headers, &arena, SLICE("X-Gone"), SLICE(""));
        headers_add(&headers, &arena, HEADER_VARY, SLICE("a, b"));
    }
    ck_assert(headers_have_token(&headers, HEADER_VARY, SLICE("B")));
    headers_remove(&headers, HEADER_VARY);
    headers_remove_named(&headers, SLICE("x-gone"));

    ck_assert_uint_eq(headers.count, 50);
    for (int i = 0; i < 50; i++)
        ck_assert(slice_equal(headers.items[i].value, arena_printf(&arena, "%d", i)));
}
END_TEST

static struct request http2_request(const char *target, const char *name, const char *value)
{
    struct request request = {
        .version = HTTP_2,
        .method = SLICE("POST"),
        .target = slice_of(target),
        .host = SLICE("h"),
        .body_length = BODY_UNSIZED,
    };
    headers_add_named(&request.headers, &arena, slice_of(name), slice_of(value));
    return request;
}

START_TEST(http2_bodies_are_sized_only_by_a_length)
{
    struct request request = http2_request("/", "host", "H");
    ck_assert_int_eq(request_validate(&request, &arena), REASON_NONE);
    ck_assert_int_eq(request.body_length, BODY_UNSIZED);

    request = http2_request("/", "content-length", "3");
    ck_assert_int_eq(request_validate(&request, &arena), REASON_NONE);
    ck_assert_int_eq(request.body_length, 3);
}
END_TEST

START_TEST(http2_cannot_carry_what_would_be_syntax_in_http1)
{
    struct request requests[] = {
        http2_request("/ HTTP/1.1\r\nX: /", "x", ""),
        http2_request("http://other/", "x", ""),
        http2_request("/", "x", "a\r\nY: b"),
        http2_request("/", "x: a\r\ny", "b"),
        http2_request("/", "transfer-encoding", "chunked"),
        http2_request("/", "host", "other"),
    };
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        ck_assert_int_eq(request_validate(&requests[i], &arena), REASON_BAD_REQUEST);
}
END_TEST

START_TEST(every_problem_is_json_whatever_the_request_id)
{
    for (enum reason reason = REASON_NONE + 1; reason < REASON_COUNT; reason++) {
        struct response response = {0};
        struct chain body = {0};
        problem_describe(&response, &body, &arena, reason, SLICE("a\"\\\t\xe9z"));
        char text[1024] = "";
        chain_read(&body, text, sizeof text - 1);

        json_t *document = json_loads(text, 0, NULL);
        const char *title, *detail, *name, *id;
        int status;
        ck_assert_int_eq(json_unpack(document, "{s:i, s:s, s:s, s:s, s:s}", "status", &status,
                                     "title", &title, "detail", &detail, "reason", &name,
                                     "request_id", &id),
                         0);
        ck_assert_int_eq(status, response.status);
        ck_assert_str_eq(name, reason_info(reason)->name);
        ck_assert_str_eq(id, "a\"\\\t\xc3\xa9z");
        ck_assert(slice_equal(response_media_type(&response), SLICE("application/problem+json")));
        ck_assert_ptr_nonnull(headers_find(&response.headers, HEADER_PROXY_STATUS));
        ck_assert((headers_find(&response.headers, HEADER_RETRY_AFTER) != NULL) == (status == 503));
        json_decref(document);
    }
}
END_TEST

START_TEST(every_reason_has_an_error_type_of_rfc_9209)
{
    const struct slice registered = SLICE(
        " dns_timeout dns_error destination_not_found destination_unavailable"
        " destination_ip_prohibited destination_ip_unroutable connection_refused"
        " connection_terminated connection_timeout connection_read_timeout connection_write_timeout"
        " connection_limit_reached tls_protocol_error tls_certificate_error tls_alert_received"
        " http_request_error http_request_denied http_response_incomplete"
        " http_response_header_section_size http_response_header_size http_response_body_size"
        " http_response_trailer_section_size http_response_trailer_size"
        " http_response_transfer_coding http_response_content_coding http_response_timeout"
        " http_upgrade_failed http_protocol_error proxy_internal_response proxy_internal_error"
        " proxy_configuration_error proxy_loop_detected ");
    for (enum reason reason = REASON_NONE + 1; reason < REASON_COUNT; reason++) {
        const struct reason_info *info = reason_info(reason);
        ck_assert_msg(slice_contains(registered, arena_printf(&arena, " %s ", info->proxy_error)),
                      "%s", info->name);
        if (strcmp(info->proxy_error, "http_request_error") == 0)
            ck_assert_msg(info->status / 100 == 4, "%s", info->name);
    }
    arena_free(&arena);
}
END_TEST

UNIT_MAIN(every_byte_is_judged_wherever_it_stands, every_reason_has_an_error_type_of_rfc_9209,
          known_names_are_identified_in_any_case, a_list_keeps_its_order_as_it_grows_and_shrinks,
          http2_bodies_are_sized_only_by_a_length, http2_cannot_carry_what_would_be_syntax_in_http1,
          every_problem_is_json_whatever_the_request_id)
