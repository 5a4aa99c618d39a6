#include "unit.h"

#include "config_text.h"
#include "linkd/base/chain.h"

struct refusal {
    const char *text;
    unsigned line;
    const char *words;
};

#define EXPECT_ALL(cases)                        \
    for (size_t i = 0; i < COUNT_OF(cases); i++) \
    expect_refusal((cases)[i].text, (cases)[i].line, (cases)[i].words)

#define SERVER(text) "upstreams: {app: " text "}\n" ROUTE
#define PATH(text) APP "routes: {upstream: app, path: '" text "'}\n"
#define RESPOND "routes:\n  - path: /\n    respond: {}\n"

START_TEST(what_is_not_one_yaml_mapping)
{
    static const struct refusal cases[] = {
        {"", 1, "empty"},
        {"# nothing\n---\n", 1, "empty"},
        {"listen = :80\nloops = 2\n", 1, "`key: value`"},
        {"- a\n", 1, "not a YAML mapping"},
        {MINIMAL "---\nloops: 2\n", 5, "second YAML document"},
        {MINIMAL "loops: 1\nloops: 1\n", 6, "\"loops\" is repeated; it was first given on line 5"},
        {"listen: [::1]:80\n", 1, "quotes around an IPv6 address"},
        {"listen: [::1]:80\n", 1, "\n  listen: [::1]:80\n           ^"},
        {"limits:\n\thead_timeout: 1s\n", 2, "spaces, not tabs"},
        {"routes: [{path: /{id}}]\n", 1, "quote any value"},
        {"listen: [${A}]\n", 1, "quotes around a value that has ${NAME}"},
        {MINIMAL "    host: *.a.test\n", 5, "starts with *"},
        {MINIMAL "    methods: [GET\n    pool: app\n", 5, "close each ["},
        {MINIMAL "    name: \"a\n\n", 5, "close the quote"},
        {MINIMAL "    deadline:2s\nloops: 1\n", 5, "a space after the colon"},
        {MINIMAL "limits: {head_timeout:2s}\n", 5, "a space after \"head_timeout\""},
        {MINIMAL "# caf\xE9 \n", 5, "UTF-8"},
        {MINIMAL "    name: \"a\\0\"\n", 5, "NUL"},
        {"loops:\xC2\xA0"
         "1\n",
         1, "Line 1 has a non-breaking space"},
        {MINIMAL "\xC2\xA0 pool: app\n", 5, "Line 5 has a non-breaking space"},
        {"```yaml\n" MINIMAL, 1, "Markdown fence"},
        {"%TAG !a! a\n%TAG !b! b\n---\n" MINIMAL, 2, "tags"},
        {"routes: !include more.conf\n", 1, "tags"},
        {"routes: &a [*a]\n", 1, "no anchor"},
        {"<<: 1\n", 1, "takes a mapping"},
        {"{a: b}: c\n", 1, "a key can't be a mapping"},
    };
    EXPECT_ALL(cases);
}
END_TEST

START_TEST(keys_and_values)
{
    static const struct refusal cases[] = {
        {APP, 1, "\"routes\" is required"},
        {APP "routes: []\n", 2, "routes: is empty"},
        {MINIMAL "    dedline: 2s\n", 5,
         "routes[0]: unknown key \"dedline\"; did you mean \"deadline\"?"},
        {MINIMAL "    root: /srv\n", 5, "unknown key \"root\"; known keys: "},
        {MINIMAL "    port: 80\n", 5, "unknown key \"port\"; known keys: "},
        {MINIMAL "    hots: a\n", 5, "did you mean \"host\"?"},
        {MINIMAL "    timeout: 1s\n", 5, "did you mean \"idle_timeout\"?"},
        {MINIMAL "    x-note: a\n", 5, "unknown key"},
        {MINIMAL "include: []\ninclude: a\n", 6, "repeated"},
        {MINIMAL "include: {a: b}\n", 5, "include: is a mapping"},
        {MINIMAL "deadline: 2s\n", 5, "it belongs in routes[]"},
        {MINIMAL "    deadline: 2000\n", 5, "routes[0].deadline: \"2000\" has no unit"},
        {MINIMAL "    deadline: 2d\n", 5, "ms, s, m or h"},
        {MINIMAL "    deadline: 0s\n", 5, "too small"},
        {MINIMAL "    deadline: -1s\n", 5, "negative"},
        {MINIMAL "    deadline: 8761h\n", 5, "too large"},
        {MINIMAL "    deadline: 18446744073709551617ms\n", 5, "too large"},
        {MINIMAL "    deadline: off\n", 5, "not a number"},
        {MINIMAL "    deadline:\n", 5, "has no value"},
        {MINIMAL "    deadline: [1s]\n", 5, "is a list"},
        {MINIMAL "    max_body: 0\n", 5, "or off"},
        {MINIMAL "    compress: maybe\n", 5, "true or false"},
        {MINIMAL "    priority: high\n", 5, "critical, normal or low"},
        {MINIMAL "loops: 1.5\n", 5, "whole number from 1 to"},
        {MINIMAL "loops: 4294967297\n", 5, "too large"},
        {MINIMAL "limits: 5\n", 5, "keys among request_head"},
        {MINIMAL "access_log: on\n", 5, "stdout or"},
        {MINIMAL "trusted_proxies: [unix, proxy.test]\n", 5, "trusted_proxies[1]"},
        {MINIMAL "pools: {app: {queue: 10001}}\n", 5, "from 0 to 10000"},
        {MINIMAL "pools: {app: {threads: 1001}}\n", 5, "from 0 to 1000, or auto"},
        {MINIMAL "pools: {app: {threads: 0, max_threads: 2}}\n", 5, "max_threads is given"},
        {MINIMAL "pools: {app: {threads: 8, max_threads: 2}}\n", 5,
         "pools.app.max_threads: 2 is less"},
        {MINIMAL "pools: {compression: {}}\n", 5, "linkd's own"},
        {MINIMAL "pools: {'a b': {}}\n", 5, "not a valid name"},
        {MINIMAL "pools_from: centre.test\n", 5, "http://"},
        {SERVER("{servers: a.test, tcp_keepalive: 1500ms}"), 1, "whole seconds"},
    };
    EXPECT_ALL(cases);
}
END_TEST

START_TEST(listeners_and_servers)
{
    static const struct refusal cases[] = {
        {SERVER("ftp://a.test"), 1, "scheme"},
        {SERVER("http://a.test/api"), 1, "replace_prefix"},
        {SERVER("http://a.test:0"), 1, "port"},
        {SERVER("'http://::1:80'"), 1, "brackets"},
        {SERVER("8080"), 1, "IP address"},
        {SERVER("[a.test, 'HTTP://A.test:80/']"), 1, "listed twice"},
        {SERVER("{servers: []}"), 1, "at least one"},
        {SERVER("localhost:8000"), 1, "own listener"},
        {SERVER("0.0.0.0:8000"), 1, "own listener"},
        {SERVER("127.0.0.9:80") "listen: :80\n", 1, "own listener (\":80\" on line 5)"},
        {SERVER("localhost:80") "listen: '[::]:80'\n", 1, "own listener"},
        {SERVER("unix:s") "listen: unix:/etc/l/s\n", 1, "own listener"},
        {MINIMAL "admin_listen: 1\n", 1, "own listener"},
        {MINIMAL "listen: [80, localhost:80]\n", 5, "overlaps"},
        {MINIMAL "listen:\n - 80\n - :80\n", 6, "overlaps \":80\" on line 7"},
        {MINIMAL "admin_listen: :8000\n", 5, "the default for `listen`"},
        {MINIMAL "listen: a.test:80\n", 5, "not an IP address"},
        {MINIMAL "listen: :0\n", 5, "port 0"},
        {MINIMAL "listen: []\n", 5, "at least one"},
        {MINIMAL "listen: {address: 80, tls: {cert: a}}\n", 5, "\"key\" is required"},
        {MINIMAL "listen: {address: 80, tls: }\n", 5, "at least one"},
    };
    EXPECT_ALL(cases);
    ck_assert_str_eq(error_of(SERVER("127.0.0.2:80") "listen: [80, '[::]:80']\n", NULL), "");
}
END_TEST

START_TEST(routes)
{
    static const struct refusal cases[] = {
        {PATH("api"), 2, "start with /"},
        {PATH("/a*"), 2, "last segment"},
        {PATH("/*/a"), 2, "last segment"},
        {PATH("/{a}.json"), 2, "whole segment"},
        {PATH("/:id"), 2, "written {id}"},
        {PATH("/a?b"), 2, "query"},
        {PATH("/%2e./a"), 2, ".. segment"},
        {PATH("/%2"), 2, "hexadecimal"},
        {APP "routes: {path: /}\n", 2, "none of upstream, split, redirect and respond"},
        {MINIMAL "    respond: {}\n", 3, "several of"},
        {APP "routes: {path: /, upstream: ap}\n", 2, "did you mean \"app\"?"},
        {MINIMAL "    pool: slo\npools: {slow: {}}\n", 5, "did you mean \"slow\"?"},
        {MINIMAL "    listener: public\n", 5, "no named listeners"},
        {MINIMAL "    auth: {forward: login}\n", 5, "names no upstream"},
        {MINIMAL "    auth: {}\n", 5, "exactly one"},
        {MINIMAL "    auth:\n", 5, "has no value"},
        {MINIMAL "    host: a.test:80\n", 5, "has a port"},
        {MINIMAL "    host: a.*.test\n", 5, "first label"},
        {MINIMAL "    host: _\n", 5, "leave `host` out"},
        {MINIMAL "    host: [a.test, default_server]\n", 5, "leave `host` out"},
        {MINIMAL "    host: [a.test, A.test.]\n", 5, "twice"},
        {MINIMAL "    methods: GET, PUT\n", 5, "[GET, POST]"},
        {MINIMAL "    methods: GET|PUT\n", 5, "[GET, POST]"},
        {MINIMAL "    methods: [PUT, GTE]\n", 5, "did you mean GET?"},
        {MINIMAL "    methods: option\n", 5, "did you mean OPTIONS?"},
        {MINIMAL "    methods: DELLETE\n", 5, "did you mean DELETE?"},
        {MINIMAL "    request_headers: {set: {X-Client: $remote_addr}}\n", 5, "nginx variable"},
        {MINIMAL "    methods: all\n", 5, "leave `methods` out"},
        {MINIMAL "    methods: []\n", 5, "leave the key out"},
        {MINIMAL "    name: a\n  - {path: /, upstream: app, name: a}\n", 6, "on line 3"},
        {"routes: {path: /, redirect: {to: /a, status: 304}}\n", 1, "301, 302"},
        {"routes: {path: /, redirect: a.test}\n", 1, "neither a URL nor a path"},
        {"routes: {path: /, redirect: https://$host}\n", 1, "{host}"},
    };
    EXPECT_ALL(cases);
}
END_TEST

START_TEST(text_that_would_break_a_header_or_a_log)
{
    static const struct refusal cases[] = {
        {MINIMAL "    name: \"a\\nb\"\n", 5, "\"a\\nb\" has a control character"},
        {MINIMAL "    request_headers: {set: {A: \"b\\r\\nC: d\"}}\n", 5, "line break"},
        {MINIMAL "    request_headers: {set: {'A b': c}}\n", 5, "not a header's name"},
        {MINIMAL "    request_headers: {set: {content-length: 1}}\n", 5, "linkd manages it"},
        {MINIMAL "    request_headers: {set: {Host: a/b}}\n", 5, "expected a host"},
        {MINIMAL "    request_headers: {remove: Host}\n", 5, "every request"},
        {MINIMAL "    response_headers: {remove: Transfer-Encoding}\n", 5, "linkd manages it"},
        {MINIMAL "    response_headers: {set: {A: b}, remove: a}\n", 5, "already set or removed"},
        {MINIMAL "    response_headers: {set: {A: b, a: c}}\n", 5, "already set or removed"},
        {MINIMAL "    fallback: {type: json}\n", 5, "media type"},
        {MINIMAL "    auth: {forward: {upstream: app, path: /a b}}\n", 5, "%-encoded"},
        {MINIMAL "    request_headers: {remove: X-Request-Timeout-Ms}\n", 5, "`deadline`"},
        {MINIMAL "    auth: {api_keys: {file: k, header: X-Request-Id}}\n", 5, "another use"},
        {MINIMAL "identity_header: X-Real-IP\n", 5, "another use"},
    };
    EXPECT_ALL(cases);
}
END_TEST

START_TEST(keys_that_would_do_nothing)
{
    static const struct refusal cases[] = {
        {RESPOND "    deadline: 1s\n", 4, "only with `upstream`, `split` or `auth.forward`"},
        {RESPOND "    pool: a\n", 4, "only with `upstream`"},
        {RESPOND "    request_headers: {remove: A}\n", 4, "only with `upstream`"},
        {RESPOND "    strip_prefix: /\n", 4, "would do nothing"},
        {MINIMAL "    replace_prefix: /v2\n", 5, "only with `strip_prefix`"},
        {MINIMAL "    strip_prefix: /ap\n", 5, "no path that matches \"/api/*\""},
        {MINIMAL "    fallback: {status: 204, body: a}\n", 5, "other than 204"},
        {SERVER("{servers: a.test, ca_file: ca.pem}"), 1, "https server"},
        {SERVER("{servers: https://a.test, ca_file: ca.pem, tls_verify: no}"), 1, "`tls_verify`"},
    };
    EXPECT_ALL(cases);
    ck_assert_str_eq(error_of(RESPOND "    deadline: 1s\n    auth: {forward: app}\n" APP, NULL),
                     "");
    ck_assert_str_eq(error_of(MINIMAL "    strip_prefix: /api/v1\n", NULL), "");
}
END_TEST

START_TEST(documents_past_the_limits)
{
    struct arena arena = {0};
    char *text = arena_alloc(&arena, CONFIG_MAX_BYTES + 2);
    memset(text, '[', CONFIG_MAX_BYTES);
    expect_refusal(text, 1, "the limit is 32 levels");
    text[CONFIG_MAX_BYTES] = '[';
    expect_refusal(text, 1, "the limit is 16 MiB");

    struct chain doubling = {0};
    chain_printf(&doubling, "a0: &a0 x\n");
    for (int i = 1; i < 64; i++)
        chain_printf(&doubling, "a%d: &a%d [*a%d, *a%d]\n", i, i, i - 1, i - 1);
    expect_refusal(chain_take_text(&doubling, &arena).at, 20, "with aliases written out");
    arena_free(&arena);
}
END_TEST

UNIT_MAIN(what_is_not_one_yaml_mapping, keys_and_values, listeners_and_servers, routes,
          text_that_would_break_a_header_or_a_log, keys_that_would_do_nothing,
          documents_past_the_limits)
