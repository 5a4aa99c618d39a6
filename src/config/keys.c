/* Every key of linkd.conf, declared once. Each is named after its member in settings.h.
 * test_config_manual.c writes the manual page's and docs/configuration.md's reference from it. */
#include "keys.h"

#include "access.h"
#include "reader.h"

/* clang-format off */

/* KEY(member, type, default, description, [shape, [names,]] the rest by name) */
#define KEY(member, ...) NAMED_KEY(#member, member, __VA_ARGS__)
#define NAMED_KEY(name_, member, type_, by_default_, ...) { \
    .name = name_, .offset = offsetof(SECTION, member), .size = sizeof(((SECTION *)0)->member), \
    .type = &(type_), .by_default = by_default_, .description = __VA_ARGS__}
#define RANGE(least_, most_) .least = (least_), .most = (most_)
#define ANY_TIME RANGE(MILLISECOND, DURATION_MAX)
#define WORDS(...) {KIND_WORD, sizeof(unsigned), .words = (const char *const[]){__VA_ARGS__, NULL}}
#define SECTION_TYPE(keys_, ...) { \
    KIND_SECTION, sizeof(SECTION), .keys = keys_, .key_count = COUNT_OF(keys_), \
    .expected = __VA_ARGS__}

static const struct type boolean = {KIND_BOOLEAN, sizeof(bool), .expected = "true or false"};
static const struct type count = {KIND_COUNT, sizeof(unsigned), .expected = "a whole number"};
static const struct type duration =
    {KIND_DURATION, sizeof(nanos), .expected = "a duration (ms, s, m or h)"};
static const struct type size = {KIND_SIZE, sizeof(uint64_t), .expected = "a size"};
static const struct type address = {KIND_ADDRESS, sizeof(struct address),
    .expected = "an address such as 127.0.0.1:8000, :8000, \"[::1]:8000\" or unix:PATH"};

static const struct type log_levels = WORDS("error", "warning", "info", "debug");
static const struct type protocols = WORDS("http1", "http2");
static const struct type host_headers = WORDS("client", "upstream");
static const struct type server_states = WORDS("active", "draining");
static const struct type sticky_ways = WORDS("cookie", "client", "header");
static const struct type clients = WORDS("native", "libcurl");
static const struct type growths = WORDS("eager", "queue_first");
static const struct type full_policies = WORDS("reject", "drop_oldest");
static const struct type closing_rules = WORDS("auto", "true", "false");
static const struct type priorities = WORDS("critical", "normal", "low");

/* Listeners and limits */

static const struct condition in_files = {certificate_is_in_files, "without `source`"};

#define SECTION struct certificate_settings
static const struct key certificate_keys[] = {
    KEY(source, certificate_source_type, NULL,
        "Get certificates by ACME, for the routes' hosts that no file covers. `tls: auto` is short "
        "for this."),
    KEY(cert, file_type, NULL, "The certificate and then its chain, in PEM.", .flags = REQUIRED,
        .only = &in_files),
    KEY(key, file_type, NULL, "Its private key, in PEM.", .flags = REQUIRED, .only = &in_files),
};
static const struct type certificate = SECTION_TYPE(certificate_keys, "auto or a mapping",
    .first_key_stands_alone = true, .finish = finish_certificate);
#undef SECTION

static const struct condition with_tls = {listener_has_tls, "with `tls`"};

#define SECTION struct listener_settings
static const struct key listener_keys[] = {
    KEY(address, address, NULL,
        "Where to listen. A port alone is on 127.0.0.1; `:PORT` is on every IPv4 address, and "
        "`[::]:PORT` on every IPv6 one.", .flags = REQUIRED | IDENTIFIES),
    KEY(name, name_type, NULL, "What a route's `listener` calls it. Several may share a name."),
    KEY(tls, certificate, NULL,
        "Serve TLS. SNI chooses among the certificates, and the first from a file is the default.",
        SHAPE_LIST, .flags = NOT_EMPTY),
    KEY(client_ca, file_type, NULL,
        "Let in only clients with a certificate from these authorities, in PEM. Its name is their "
        "identity.", .only = &with_tls),
    KEY(proxy_protocol, boolean, "false",
        "Each connection is from one of `trusted_proxies`, and starts with a PROXY header."),
};
static const struct type listener =
    SECTION_TYPE(listener_keys, "an address or a mapping", .first_key_stands_alone = true);
#undef SECTION

#define SECTION struct external_account_settings
static const struct key external_account_keys[] = {
    KEY(key_id, label_type, NULL, "The id that the authority gave you.", .flags = REQUIRED),
    KEY(hmac_key, hmac_key_type, NULL, "The key that came with it. It is never shown.",
        .flags = REQUIRED | SECRET),
};
static const struct type external_account = SECTION_TYPE(external_account_keys, "a mapping");
#undef SECTION

static const struct condition with_acme = {has_automatic_tls, "with `tls: auto`"};

#define SECTION struct acme_settings
static const struct key acme_keys[] = {
    KEY(email, email_type, NULL, "Where the authority may write to you."),
    KEY(directory, directory_type, "https://acme-v02.api.letsencrypt.org/directory",
        "The authority. linkd agrees to its terms of service for you."),
    KEY(ca_file, file_type, NULL,
        "The authorities to trust for `directory` in place of the system's, in PEM."),
    KEY(storage, folder_type, NULL,
        "Where keys and certificates are kept. By default it is `acme` in the unit's state folder, "
        "or else in `$XDG_STATE_HOME/linkd`, `~/.local/state/linkd` or `/var/lib/linkd`."),
    KEY(external_account, external_account, "off",
        "Binds the ACME account to one that you have at the authority.", SHAPE_OPTIONAL),
};
static const struct type acme = SECTION_TYPE(acme_keys, "a mapping");
#undef SECTION

#define SECTION struct limit_settings
static const struct key limit_keys[] = {
    KEY(request_head, size, "64KiB", "The largest request line and headers. More gets 414 or 431.",
        RANGE(KIB, MIB)),
    KEY(response_head, size, "64KiB", "The largest head from an upstream. More gets 502.",
        RANGE(KIB, 96 * KIB)),
    KEY(header_fields, count, "1000", "The most header fields in a head.", RANGE(1, 10000)),
    KEY(head_timeout, duration, "10s",
        "How long a client may take to send a head, or to begin one on a new connection.", ANY_TIME),
    KEY(handshake_timeout, duration, "10s", "How long a TLS handshake may take.", ANY_TIME),
    KEY(keepalive_timeout, duration, "75s",
        "How long a client's connection may be idle between requests.", ANY_TIME),
    KEY(body_timeout, duration, "60s",
        "How long a client may keep linkd waiting before it has sent or read `body_progress`.",
        ANY_TIME),
    KEY(body_progress, size, "1KiB", "What a client must move within each `body_timeout`.",
        RANGE(1, 1024 * MIB)),
    KEY(buffer_memory, size, "256MiB",
        "The memory for all requests' buffers together. Streams buffer less as it fills. At seven "
        "eighths, large requests get 503 and clients that have stalled are cut off.",
        RANGE(64 * KIB, (uint64_t)MIB * MIB)),
    KEY(http2_streams, count, "128", "The most requests at once on an HTTP/2 connection.",
        RANGE(1, 10000)),
};
static const struct type limits = SECTION_TYPE(limit_keys, "a mapping");
#undef SECTION

#define SECTION struct spool_settings
static const struct key spool_keys[] = {
    KEY(folder, folder_type, NULL,
        "Where the files go. By default the first of `$TMPDIR`, `/var/tmp` and `/tmp` that takes one."),
    KEY(max_size, size, "8GiB", "The most that all of them may hold. Past it, an upload gets 503.",
        RANGE(MIB, (uint64_t)MIB * MIB)),
};
static const struct type spool = SECTION_TYPE(spool_keys, "a mapping", .finish = finish_spool);
#undef SECTION

/* Upstreams */

#define SECTION struct server_settings
static const struct key server_keys[] = {
    KEY(url, server_url_type, NULL,
        "With no scheme it is http, and with no port 80 or 443. A name stands for all of its "
        "addresses. `kubernetes://SERVICE.NAMESPACE:PORT`, `consul://SERVICE` and `srv://NAME` "
        "stand for all that they find; for TLS, add `+https` to the scheme.", .flags = REQUIRED | IDENTIFIES),
    KEY(weight, count, "1", "Its share of the requests.", RANGE(1, 1000)),
    KEY(state, server_states, "active",
        "One that is draining gets no new work but that of its sticky sessions."),
    KEY(backup, boolean, "false", "Use it only while all the others are down."),
};
static const struct type server = SECTION_TYPE(server_keys, "a URL or a mapping",
    .first_key_stands_alone = true, .finish = finish_server);
#undef SECTION

static const struct condition with_grpc = {check_is_grpc, "with the path " GRPC_HEALTH_PATH};

#define SECTION struct health_check_settings
static const struct key health_check_keys[] = {
    KEY(path, target_type, NULL,
        "What to GET from each server. `" GRPC_HEALTH_PATH "` makes gRPC's standard call.",
        .flags = REQUIRED),
    KEY(service, header_value_type, NULL, "What that call asks about, in place of the whole server.",
        .only = &with_grpc),
    KEY(host, authority_type, NULL, "What to send as `Host`, in place of the server's own name."),
    KEY(interval, duration, "5s", "The time between checks.",
        RANGE(10 * MILLISECOND, DURATION_MAX)),
    KEY(timeout, duration, "1s", "How long a check may take.", ANY_TIME),
};
static const struct type health_check =
    SECTION_TYPE(health_check_keys, "a path or a mapping", .first_key_stands_alone = true);
#undef SECTION

static const struct condition by_header = {sticky_is_by_header, "with `by: header`"};

#define SECTION struct sticky_settings
static const struct key sticky_keys[] = {
    KEY(by, sticky_ways, "header",
        "What tells one session from another: a cookie that linkd sets, the client's address, or "
        "a header."),
    KEY(header, own_header_type, NULL, "The name of that header.", .only = &by_header),
};
static const struct type sticky = SECTION_TYPE(sticky_keys, "cookie, client or {header: NAME}",
    .first_key_stands_alone = true, .finish = finish_sticky);
#undef SECTION

static const struct condition with_https = {upstream_has_https, "with an https server"};
static const struct condition when_verifying =
    {upstream_verifies, "with an https server and `tls_verify`"};

#define SECTION struct upstream_settings
static const struct key upstream_keys[] = {
    KEY(servers, server, NULL, "They take turns, and one that is slow gets fewer.",
        SHAPE_LIST, .flags = REQUIRED),
    KEY(client, clients, "native",
        "What speaks to the servers. `libcurl` costs more, and can go through a `proxy`."),
    KEY(proxy, proxy_url_type, "off",
        "An HTTP or SOCKS proxy to go through, which needs `client: libcurl`. Its password is "
        "never shown.", .flags = MAY_BE_OFF),
    KEY(connect_timeout, duration, "auto",
        "How long connecting to a server may take. With `auto`, another is tried after 1s, and the "
        "last may take 10s.", .flags = AUTO, ANY_TIME),
    KEY(protocol, protocols, "http1",
        "What its servers speak. A gRPC call always goes by HTTP/2, and an upgrade by HTTP/1.1."),
    KEY(host_header, host_headers, "client", "Whose name the server gets in `Host`."),
    KEY(tls_verify, boolean, "true", "Check the server's certificate and name.",
        .only = &with_https),
    KEY(ca_file, file_type, NULL,
        "The authorities to trust in place of the system's, or of `$SSL_CERT_FILE`, in PEM.",
        .only = &when_verifying),
    KEY(tls_name, tls_name_type, NULL,
        "The name to ask for by SNI and to verify, in place of the one in the server's URL.",
        .only = &with_https),
    KEY(tls_cert, file_type, NULL, "A certificate and its chain, in PEM, to show a server that asks.",
        .only = &with_https),
    KEY(tls_key, file_type, NULL, "Its private key, in PEM.", .only = &with_https),
    KEY(max_idle_connections, count, "256", "The most connections that each thread keeps idle.",
        RANGE(0, 100000)),
    KEY(max_idle_time, duration, "4s",
        "How long an idle connection may still be reused. Keep it below the server's own limit.",
        ANY_TIME),
    KEY(max_lifetime, duration, "1h", "The age at which a connection is no longer reused.",
        .flags = MAY_BE_OFF, ANY_TIME),
    KEY(tcp_keepalive, duration, "60s", "The silence after which TCP probes a connection.",
        .flags = WHOLE_SECONDS | MAY_BE_OFF, RANGE(SECOND, 9 * HOUR)),
    KEY(retries, count, "2", "The most further tries of a request that is safe to repeat.",
        RANGE(0, 10)),
    KEY(resolve_interval, duration, "30s",
        "The longest that DNS, Kubernetes or Consul goes without being asked afresh.",
        RANGE(10 * MILLISECOND, DURATION_MAX)),
    KEY(sticky, sticky, "off", "Keep each session on one server, the same on every replica.",
        SHAPE_OPTIONAL),
    KEY(health_check, health_check, "off",
        "Probe the servers. Those that fail requests are ejected even without it.", SHAPE_OPTIONAL),
};
static const struct type upstream = SECTION_TYPE(upstream_keys, "its servers or a mapping",
    .first_key_stands_alone = true, .finish = finish_upstream);
#undef SECTION

#define SECTION struct registry_settings
static const struct key kubernetes_keys[] = {
    KEY(url, api_url_type, NULL, "The API server. By default the pod's own."),
    KEY(token_file, file_type, NULL,
        "A bearer token, which is read for each request. By default, over https, the pod's own."),
    KEY(ca_file, file_type, NULL,
        "The authorities to trust, in PEM. By default the pod's own, or else the system's."),
};
static const struct type kubernetes =
    SECTION_TYPE(kubernetes_keys, "a URL or a mapping", .first_key_stands_alone = true);

static const struct key consul_keys[] = {
    KEY(url, api_url_type, "http://127.0.0.1:8500", "The agent."),
    KEY(token, header_value_type, NULL, "An ACL token. It is never shown.", .flags = SECRET),
    KEY(ca_file, file_type, NULL, "The authorities to trust in place of the system's, in PEM."),
};
static const struct type consul =
    SECTION_TYPE(consul_keys, "a URL or a mapping", .first_key_stands_alone = true);
#undef SECTION

/* Pools */

#define SECTION struct pool_settings
static const struct key pool_keys[] = {
    KEY(threads, count, "0",
        "The workers started at once. With 0, requests run on their clients' loops. `auto` is the "
        "usable CPUs, up to 4 and to `max_threads`, and is implied by either of the next two keys "
        "or by `client: libcurl`.",
        .flags = AUTO_COUNT, RANGE(0, POOL_MAX_THREADS)),
    KEY(max_threads, count, "auto", "The most workers. `auto` is `threads`.",
        .flags = AUTO_COUNT, RANGE(1, POOL_MAX_THREADS)),
    KEY(requests_per_thread, count, "auto",
        "The requests that a worker carries at once; 1 is the classic thread pool. `auto` is "
        "`max_in_flight` over `max_threads`, rounded up. With no bound, a worker is added once each "
        "has 64.",
        .flags = AUTO_COUNT, RANGE(1, POOL_MAX_SLOTS)),
    KEY(max_in_flight, count, "auto",
        "The most requests at the upstream at once. `auto` is `requests_per_thread` times "
        "`max_threads` where the first is given; otherwise no bound, or 256 if not `adaptive`.",
        .flags = AUTO_COUNT, RANGE(1, POOL_MAX_SLOTS)),
    KEY(queue, count, "auto",
        "The most requests that wait. `auto` is no bound, or 1024 if not `adaptive`.",
        .flags = AUTO_COUNT, RANGE(0, POOL_MAX_QUEUE)),
    KEY(max_streams, count, "auto",
        "The most long exchanges that go on without a slot. With 0, slots cover whole responses. "
        "`auto` is no bound, or 4096 if not `adaptive`.",
        .flags = AUTO_COUNT, RANGE(0, POOL_MAX_SLOTS)),
    KEY(growth, growths, "eager", "Add workers before queueing, or only once the queue is full."),
    KEY(thread_idle, duration, "60s", "Workers above `threads` leave after this long without work.",
        ANY_TIME),
    KEY(when_full, full_policies, "reject",
        "Who gets the 503 when the queue is full: the new request, or the oldest in the queue."),
    KEY(adaptive, boolean, "true",
        "Under overload, find the upstream's limit and shed what would be late. Otherwise the "
        "limit is fixed, and the queue is first in, first out within each priority."),
};
static const struct type pool = SECTION_TYPE(pool_keys, "a mapping", .finish = finish_pool);
#undef SECTION

#define SECTION struct cache_settings
static const struct key cache_keys[] = {
    KEY(memory, size, "256MiB", "The most that it holds, with all of its overhead.",
        RANGE(MIB, (uint64_t)MIB * MIB)),
    KEY(max_object, size, "16MiB", "The longest body that it stores, or half of `memory` if that is less.",
        RANGE(KIB, 1024 * MIB)),
};
static const struct type cache = SECTION_TYPE(cache_keys, "a mapping");
#undef SECTION

#define SECTION struct route_cache_settings
static const struct key route_cache_keys[] = {
    KEY(default_ttl, duration, "0s",
        "How long a response is fresh if it doesn't say. With 0s, that follows from its `Last-Modified`.",
        RANGE(0, DURATION_MAX)),
    KEY(stale_on_failure, duration, "1h",
        "For how long a stale response may stand in, while the upstream fails or is overloaded.",
        RANGE(0, DURATION_MAX)),
};
static const struct type route_cache =
    SECTION_TYPE(route_cache_keys, "true, false or a mapping", .may_be_on = true);
#undef SECTION

#define SECTION struct compression_settings
static const struct key compression_keys[] = {
    KEY(threads, count, "auto", "The workers that compress. `auto` is the usable CPUs.",
        .flags = AUTO, RANGE(1, POOL_MAX_THREADS)),
    KEY(queue, count, "64", "The most responses that wait. Any more go out uncompressed.",
        RANGE(0, POOL_MAX_QUEUE)),
    KEY(level, count, "6",
        "From the fastest to the smallest, on gzip's scale. 6 is Brotli's 4 and zstd's 3.",
        RANGE(1, 9)),
};
static const struct type compression =
    SECTION_TYPE(compression_keys, "a mapping", .finish = finish_compression);
#undef SECTION

#define SECTION struct pools_from_settings
static const struct key pools_from_keys[] = {
    KEY(url, source_url_type, NULL, "What to GET.", .flags = REQUIRED),
    KEY(interval, duration, "10s", "The time between polls.",
        RANGE(10 * MILLISECOND, DURATION_MAX)),
    KEY(headers, header_value_type, NULL, "Headers to send, such as a token. They are never shown.",
        SHAPE_NAMED, &settable_header_type, SECRET),
};
static const struct type pools_from =
    SECTION_TYPE(pools_from_keys, "a URL or a mapping", .first_key_stands_alone = true);
#undef SECTION

/* Routes */

#define SECTION struct header_edits
static const struct key header_edit_keys[] = {
    KEY(set, header_value_type, NULL, "Headers that replace any of the same name.",
        SHAPE_NAMED, &settable_header_type),
    KEY(add, header_value_type, NULL, "Headers that go beside any of the same name.",
        SHAPE_NAMED, &own_header_type),
    KEY(remove, removable_header_type, NULL, "Headers to drop.", SHAPE_LIST),
};
static const struct type header_edits =
    SECTION_TYPE(header_edit_keys, "a mapping", .finish = finish_header_edits);
#undef SECTION

static const struct condition with_content =
    {response_has_content, "with a status other than 204, 205 and 304"};
static const struct condition with_text =
    {response_has_text, "with no `file`, and a status other than 204, 205 and 304"};

#define SECTION struct fixed_response
#define RESPONSE_KEYS(default_status) { \
    KEY(status, count, default_status, "The response's status.", RANGE(200, 599)), \
    KEY(type, media_type_type, "text/plain; charset=utf-8", \
        "Its `Content-Type`. A `file` with a common ending, such as `.html`, has that one's.", \
        .only = &with_content), \
    KEY(body, body_type, "", "Its body.", .only = &with_text), \
    KEY(file, file_type, NULL, "A file of up to 1MiB that holds its body, read at each load.", \
        .only = &with_content), \
}
static const struct key respond_keys[] = RESPONSE_KEYS("200");
static const struct key fallback_keys[] = RESPONSE_KEYS("503");
static const struct type respond =
    SECTION_TYPE(respond_keys, "a mapping", .finish = finish_fixed_response);
static const struct type fallback =
    SECTION_TYPE(fallback_keys, "a mapping", .finish = finish_fixed_response);
#undef SECTION

#define SECTION struct redirect_settings
static const struct key redirect_keys[] = {
    KEY(to, redirect_target_type, NULL, "Where to, with placeholders such as `{host}`.",
        .flags = REQUIRED),
    KEY(keep_path, boolean, "true", "Put the request's path and query after `to`."),
    KEY(status, count, "308", "One of 301, 302, 303, 307 and 308.", RANGE(301, 308)),
};
static const struct type redirect = SECTION_TYPE(redirect_keys, "a URL or a mapping",
    .first_key_stands_alone = true, .finish = finish_redirect);
#undef SECTION

#define SECTION struct when_settings
static const struct key when_keys[] = {
    KEY(headers, wanted_value_type, NULL, "Headers that must have exactly these values.",
        SHAPE_NAMED, &own_header_type),
    KEY(cookies, wanted_value_type, NULL, "Cookies that must have them.",
        SHAPE_NAMED, &cookie_name_type),
    KEY(query, wanted_value_type, NULL, "Parameters that must have them, once decoded.",
        SHAPE_NAMED, &label_type),
    KEY(path, regex_type, NULL, "What must be found somewhere in the path."),
};
static const struct type when = SECTION_TYPE(when_keys, "a mapping", .finish = finish_when);
#undef SECTION

#define SECTION struct api_key_settings
static const struct key api_key_keys[] = {
    KEY(file, file_type, NULL, "The keys' SHA-256 digests, each with a name.", .flags = REQUIRED),
    KEY(header, custom_header_type, "X-API-Key", "The header in which a client sends its key."),
};
static const struct type api_keys =
    SECTION_TYPE(api_key_keys, "a file's path or a mapping", .first_key_stands_alone = true);
#undef SECTION

#define SECTION struct forward_auth_settings
static const struct key forward_keys[] = {
    KEY(upstream, name_type, NULL, "The service to ask, through the pool named after it.",
        .flags = REQUIRED),
    KEY(path, target_type, "/", "Where to ask."),
    KEY(copy_headers, own_header_type, NULL, "Headers of its answer to add to the request.",
        SHAPE_LIST),
    KEY(identity_from, own_header_type, NULL, "The header of its answer that names the caller."),
    KEY(login_url, login_url_type, NULL,
        "Where its 401 sends a browser. `{url}` and `{path}` are what the browser asked for."),
};
static const struct type forward =
    SECTION_TYPE(forward_keys, "an upstream or a mapping", .first_key_stands_alone = true);
#undef SECTION

#define SECTION struct basic_auth_settings
static const struct key basic_keys[] = {
    KEY(file, file_type, NULL, "The users, as `htpasswd` writes them.", .flags = REQUIRED),
    KEY(realm, realm_type, "Restricted", "The name under which a browser remembers the password."),
    KEY(pass_credentials, boolean, "false", "Let the upstream see `Authorization`."),
};
static const struct type basic =
    SECTION_TYPE(basic_keys, "a file's path or a mapping", .first_key_stands_alone = true);
#undef SECTION

static const struct condition fetching_keys = {jwt_fetches_keys, "where `jwks` is a URL"};
static const struct condition fetching_securely = {jwt_fetches_by_tls, "where `jwks` is https"};

#define SECTION struct jwt_settings
static const struct key jwt_keys[] = {
    KEY(jwks, key_source_type, NULL, "The keys that sign tokens, as a JSON Web Key Set.",
        .flags = REQUIRED),
    KEY(issuer, label_type, NULL, "What a token's `iss` must be. By default anything."),
    KEY(audience, label_type, NULL,
        "A token's `aud` must name one of these. By default it must have no `aud`.",
        SHAPE_LIST, .flags = NOT_EMPTY),
    KEY(claim_headers, label_type, NULL, "Headers for the upstream, each with the claim to put in it.",
        SHAPE_NAMED, &custom_header_type),
    KEY(ca_file, file_type, NULL, "The authorities to trust in place of the system's, in PEM.",
        .only = &fetching_securely),
    KEY(refresh, duration, "5m", "How often the keys are fetched again.",
        RANGE(10 * MILLISECOND, DURATION_MAX), .only = &fetching_keys),
    KEY(pass_credentials, boolean, "true", "Let the upstream see `Authorization`."),
};
static const struct type jwt =
    SECTION_TYPE(jwt_keys, "a file's path, a URL or a mapping", .first_key_stands_alone = true);
#undef SECTION

#define SECTION struct auth_settings
static const struct key auth_keys[] = {
    KEY(api_keys, api_keys, NULL, "Admit those who have a key.", SHAPE_OPTIONAL),
    KEY(basic, basic, NULL, "Admit those who have a password.", SHAPE_OPTIONAL),
    KEY(jwt, jwt, NULL, "Admit those who have a signed token.", SHAPE_OPTIONAL),
    KEY(forward, forward, NULL, "Admit those whom another service admits.", SHAPE_OPTIONAL),
};
static const struct type auth = SECTION_TYPE(auth_keys, "a mapping", .finish = finish_auth);
#undef SECTION

static const struct type limit_kinds = WORDS("client", "tenant", "route");
static const struct condition without_header = {limit_has_no_header, "without `header`"};

#define SECTION struct limit_key_settings
static const struct key limit_key_keys[] = {
    KEY(kind, limit_kinds, "client",
        "A budget for each client's address, for each tenant, or one for all.",
        .only = &without_header),
    KEY(header, own_header_type, NULL,
        "A budget for each value of this header. Requests without it count by their client."),
};
static const struct type limit_key = SECTION_TYPE(limit_key_keys,
    "client, tenant, route or a mapping", .first_key_stands_alone = true);
#undef SECTION

#define SECTION struct rate_limit_settings
static const struct key rate_limit_keys[] = {
    KEY(rate, rate_type, NULL, "The requests that are allowed in the long run.", .flags = REQUIRED),
    KEY(burst, count, "auto", "The most that may come at once. `auto` is the count in `rate`.",
        .flags = AUTO, RANGE(1, RATE_MAX_COUNT)),
    KEY(by, limit_key, NULL, "Whose requests are counted together."),
};
static const struct type rate_limit = SECTION_TYPE(rate_limit_keys, "a rate or a mapping",
    .first_key_stands_alone = true, .finish = finish_rate_limit);
#undef SECTION

#define SECTION struct cors_settings
static const struct key cors_keys[] = {
    KEY(origins, web_origin_type, NULL, "The sites whose pages may call it.",
        SHAPE_LIST, .flags = REQUIRED),
    KEY(credentials, boolean, "false", "Let those pages send cookies, and read the answers."),
    KEY(methods, method_type, NULL,
        "The methods that a preflight allows. By default all that the route takes.",
        SHAPE_LIST, .flags = NOT_EMPTY),
    KEY(headers, cors_header_type, NULL, "The headers that a preflight allows. By default any.",
        SHAPE_LIST, .flags = NOT_EMPTY),
    KEY(expose, cors_header_type, NULL, "Further headers of a response that a page may read.",
        SHAPE_LIST),
    KEY(max_age, duration, "10m", "How long a browser may remember a preflight.",
        .flags = WHOLE_SECONDS, RANGE(0, 24 * HOUR)),
};
static const struct type cors = SECTION_TYPE(cors_keys, "origins or a mapping",
    .first_key_stands_alone = true, .finish = finish_cors);
#undef SECTION

static const struct condition unsplit = {route_is_unsplit, "without `split`"};
static const struct condition proxying = {route_proxies, "with `upstream` or `split`"};
static const struct condition with_one_upstream = {route_has_one_upstream, "with `upstream`"};
static const struct condition submitting =
    {route_uses_a_pool, "with `upstream`, `split` or `auth.forward`"};
static const struct condition passing_path =
    {route_passes_path, "with `upstream`, `split`, or a `redirect` that keeps the path"};
static const struct condition stripping = {route_strips, "with `strip_prefix`"};
static const struct type member_route = {KIND_SECTION, .expected = "a route or a group"};

#define SECTION struct route_settings
static const struct key route_keys[] = {
    KEY(path, pattern_type, NULL,
        "Literal segments, `{name}` for any one segment, and a final `/*` for the rest. Every route "
        "needs one."),
    KEY(name, label_type, NULL,
        "Its name in logs and metrics. By default its host and path, with its methods or listener "
        "where those are not enough.", .flags = IDENTIFIES),
    KEY(host, host_type, NULL, "The hosts that it serves. By default any.",
        SHAPE_LIST, .flags = NOT_EMPTY),
    KEY(listener, name_type, NULL, "The listener that it serves. By default any."),
    KEY(methods, method_type, NULL, "The methods that it takes; GET includes HEAD. By default all.",
        SHAPE_LIST, .flags = NOT_EMPTY),
    KEY(when, when, NULL,
        "Up to 16 conditions that choose among the routes of one path, which may have 500 such "
        "routes.", SHAPE_OPTIONAL),
    KEY(split, share_type, NULL,
        "Up to 16 upstreams that share the requests, each through its own pool.",
        SHAPE_NAMED, &name_type, ACTION),
    KEY(upstream, name_type, NULL,
        "Where requests go. A route has one of `upstream`, `split`, `redirect` and `respond`.",
        .flags = ACTION, .only = &unsplit),
    KEY(redirect, redirect, NULL, "Answer with a redirect.", SHAPE_OPTIONAL, .flags = ACTION),
    KEY(respond, respond, NULL, "Answer with a fixed response.", SHAPE_OPTIONAL, .flags = ACTION),
    NAMED_KEY("allow", access.allow, clients_type, NULL,
        "The only clients that it serves. Others get 403.", SHAPE_LIST, .flags = NOT_EMPTY | ADDS_UP),
    NAMED_KEY("deny", access.deny, clients_type, NULL,
        "Clients that get 403, even if `allow` has them.", SHAPE_LIST, .flags = ADDS_UP),
    NAMED_KEY("rate_limit", access.rate_limit, rate_limit, NULL,
        "Answer 429 to requests that come faster than this.", SHAPE_OPTIONAL, .flags = ADDS_UP),
    KEY(cors, cors, NULL, "Let pages of other sites call it from a browser.", SHAPE_OPTIONAL),
    KEY(auth, auth, NULL, "Authenticate requests first, in one of four ways.", SHAPE_OPTIONAL),
    KEY(pool, name_type, NULL, "Its pool. By default the one named after its upstream.",
        .only = &with_one_upstream),
    KEY(priority, priorities, "normal", "Under overload, the lowest is shed first.",
        .only = &submitting),
    KEY(deadline, duration, "60s",
        "The time for queueing, connecting, retries and the response's head. Then it is a 504.",
        ANY_TIME, .only = &submitting),
    KEY(idle_timeout, duration, "5m", "How long a stream may have nothing to carry.",
        .flags = MAY_BE_OFF, ANY_TIME, .only = &proxying),
    KEY(buffer_request, size, "auto",
        "A body up to this size is read before it takes a slot. `auto` is 64KiB, and also gathers "
        "a body of unknown length up to 1GiB, to send it with a length.",
        .flags = AUTO, RANGE(0, 1024 * MIB), .only = &proxying),
    KEY(spool, boolean, "false",
        "Keep up to 1GiB of each upload and response on disk, so that a slow client holds up no "
        "server.",
        .only = &proxying),
    KEY(max_body, size, "off", "A larger request body gets 413.",
        .flags = MAY_BE_OFF, RANGE(1, (uint64_t)MIB * MIB), .only = &proxying),
    KEY(long_poll, boolean, "false", "A request gives up its slot as soon as it is sent.",
        .only = &proxying),
    KEY(cancel_on_close, closing_rules, "auto",
        "Whether to cancel a running request when its client stops sending. With `auto` that is "
        "passed on as a half-close, and the server decides.",
        .only = &proxying),
    KEY(cache, route_cache, "off", "Answer from the shared cache.", SHAPE_OPTIONAL,
        .only = &proxying),
    KEY(compress, boolean, "false", "Compress textual responses with zstd, Brotli or gzip.",
        .only = &proxying),
    KEY(strip_prefix, prefix_type, NULL, "Whole segments to take off the front of the path.",
        .flags = NEW_PATH, .only = &passing_path),
    KEY(replace_prefix, prefix_type, NULL,
        "What to put in their place. With `strip_prefix: /`, it is added to every path.",
        .only = &stripping),
    KEY(rewrite, rewrite_type, NULL,
        "A new path, with placeholders. A final `/*` is what the route's own matched.",
        .flags = NEW_PATH, .only = &passing_path),
    KEY(rewrite_location, boolean, "true",
        "Map `Location`, `Content-Location` and `Refresh` back to the host and path that the client "
        "sees.",
        .only = &proxying),
    KEY(request_headers, header_edits, NULL, "Changes to the request.",
        .flags = ADDS_UP, .only = &proxying),
    KEY(response_headers, header_edits, NULL, "Changes to the response.", .flags = ADDS_UP),
    KEY(fallback, fallback, NULL, "What to answer in place of linkd's own 502, 503 or 504.",
        SHAPE_OPTIONAL, .only = &proxying),
    NAMED_KEY("routes", is_group, member_route, NULL,
        "Makes it a group, up to 8 deep. These routes take its keys and may override them, but "
        "header edits, `allow`, `deny` and `rate_limit` add up.", SHAPE_LIST, .flags = NESTS),
};
static const struct type route = SECTION_TYPE(route_keys, "a mapping", .finish = finish_route);
#undef SECTION

static const struct condition with_rediss = {store_has_tls, "with rediss://"};

#define SECTION struct store_settings
static const struct key store_keys[] = {
    KEY(url, store_url_type, NULL, "Where Redis or Valkey is. `rediss://` is over TLS.",
        .flags = REQUIRED),
    KEY(password, label_type, NULL, "Its password, if the URL has none. It is never shown.",
        .flags = SECRET),
    KEY(ca_file, file_type, NULL, "The authorities to trust in place of the system's, in PEM.",
        .only = &with_rediss),
};
static const struct type store = SECTION_TYPE(store_keys, "a URL or a mapping",
    .first_key_stands_alone = true, .finish = finish_store);
#undef SECTION

/* The top level */

#define SECTION struct config
static const struct key config_keys[] = {
    KEY(include, include_type, NULL,
        "More files, each of which may add to `listen`, `upstreams`, `pools` and `routes`.",
        SHAPE_LIST),
    KEY(listen, listener, "127.0.0.1:8000", "Where clients connect.",
        SHAPE_LIST, .flags = NOT_EMPTY),
    KEY(admin_listen, address, "off",
        "Moves the operational endpoints to a listener of their own, which answers whoever can "
        "reach it.", SHAPE_OPTIONAL),
    KEY(loops, count, "auto",
        "The event loops that serve clients. `auto` is the usable CPUs, up to one for every 64 "
        "descriptors allowed. A change needs an upgrade or a restart.",
        .flags = AUTO, RANGE(1, MAX_LOOPS)),
    KEY(max_connections, count, "auto",
        "The most client connections. `auto` is 20000, or what the descriptor limit leaves once "
        "the upstreams have theirs, but at least half of that limit. At the limit, "
        "the longest idle makes room, or else one that has stalled for a tenth of "
        "`limits.body_timeout`.",
        .flags = AUTO, RANGE(1, 10000000)),
    KEY(access_log, log_target_type, "stdout", "Where each request gets a line of JSON.",
        .flags = MAY_BE_OFF),
    KEY(access_log_fields, log_field_type, NULL, "Up to 12 more fields for each line.",
        SHAPE_LIST),
    KEY(log_level, log_levels, "info", "The least severe messages to write to standard error."),
    KEY(shutdown_delay, duration, "0s",
        "After TERM, how long to go on serving while `/readyz` fails.", RANGE(0, DURATION_MAX)),
    KEY(shutdown_timeout, duration, "5s", "How long a drain may take. What is left gets 503.",
        RANGE(0, DURATION_MAX)),
    KEY(upgrade_timeout, duration, "1h",
        "After USR2, how long the old process may take to finish its requests and streams.",
        RANGE(0, DURATION_MAX)),
    KEY(pid_file, pid_file_type, "off", "Where to write the id of the process to signal.",
        .flags = MAY_BE_OFF),
    NAMED_KEY("trusted_proxies", trusted_proxy_texts, proxy_type, "[]",
        "Peers whose forwarding headers and `tenant_header` are believed.", SHAPE_LIST),
    KEY(tenant_header, own_header_type, NULL,
        "The header in which a trusted proxy names the tenant, for fair shedding."),
    KEY(identity_header, custom_header_type, "X-Authenticated-User",
        "The header that tells an upstream who was authenticated."),
    KEY(watch, boolean, "false",
        "Reload within 2s of a change to this file, or to one that it includes or names."),
    KEY(acme, acme, NULL, "Where automatic certificates come from.", .only = &with_acme),
    KEY(limits, limits, NULL, "Bounds on what peers may do."),
    KEY(spool, spool, NULL, "The files in which large bodies wait."),
    KEY(cache, cache, NULL, "The memory that routes with `cache` share."),
    KEY(compression, compression, NULL, "The pool that serves routes with `compress`."),
    KEY(pools_from, pools_from, "off",
        "Poll a URL for a `pools:` document, whose keys override those here.", SHAPE_OPTIONAL),
    KEY(kubernetes, kubernetes, NULL, "Where `kubernetes://` servers are found."),
    KEY(consul, consul, NULL, "Where `consul://` servers are found."),
    KEY(rate_limit_store, store, "off", "Share each `rate_limit` with other replicas.",
        SHAPE_OPTIONAL),
    KEY(upstreams, upstream, NULL, "The services behind linkd.", SHAPE_NAMED, &name_type),
    KEY(pools, pool, NULL, "Workers and queues. Each upstream has one by its own name, if needed.",
        SHAPE_NAMED, &name_type),
    KEY(routes, route, NULL, "What to do with each request. Their order never matters.",
        SHAPE_LIST, .flags = REQUIRED | NESTS),
};
const struct type config_type = SECTION_TYPE(config_keys, "a mapping");
#undef SECTION
/* clang-format on */
