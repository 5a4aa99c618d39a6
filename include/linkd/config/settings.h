/* What linkd.conf says, with every default filled in and every `auto` worked out.
 *
 * Settings never change once loaded, so any thread may read them. Members are named after their
 * keys. A string that was not given is NULL, and a path is ready to open. */
#pragma once

#include "linkd/base/address.h"
#include "linkd/base/arena.h"
#include "linkd/base/clock.h"
#include "linkd/base/log.h"
#include "linkd/base/table.h"
#include "linkd/config/position.h"

/* A size that is `off`. A duration that is `off` is NEVER. */
#define UNLIMITED (UINT64_MAX / 4)

struct strings {
    const char **items;
    size_t count;
};

struct name_value {
    const char *name, *value;
};

struct name_values {
    struct name_value *items;
    size_t count;
};

struct certificate_settings {
    const char *source; /* "auto", in place of the files */
    const char *cert, *key;
    struct position position;
};

struct listener_settings {
    struct address address;
    const char *name;
    ARRAY_OF(struct certificate_settings) tls; /* empty for cleartext */
    const char *client_ca;
    struct position client_ca_position;
    bool proxy_protocol;
};

static inline bool listener_uses_acme(const struct listener_settings *listener)
{
    for (size_t i = 0; i < listener->tls.count; i++)
        if (listener->tls.items[i].source)
            return true;
    return false;
}

struct external_account_settings {
    const char *key_id;
    const char *hmac_key; /* in base64url, unpadded */
};

struct acme_settings {
    const char *email, *directory, *ca_file, *storage;
    const struct external_account_settings *external_account;
};

struct limit_settings {
    uint64_t request_head, response_head;
    unsigned header_fields;
    nanos head_timeout, handshake_timeout, keepalive_timeout;
    nanos body_timeout;     /* of waiting on a client, in which it must move `body_progress` */
    uint64_t body_progress; /* bytes */
    uint64_t buffer_memory;
    unsigned http2_streams;
};

enum { SPOOL_MAX_THREADS = 4 };

struct spool_settings {
    const char *folder;
    uint64_t max_size;
    struct position position; /* of `folder` */
};

enum server_source { SOURCE_HOST, SOURCE_SRV, SOURCE_KUBERNETES, SOURCE_CONSUL };
enum server_state { SERVER_ACTIVE, SERVER_DRAINING };

struct server_settings {
    const char *url;         /* in its one spelling: `http://host:port` or `unix:/path` */
    const char *host;        /* a name or an address without brackets; NULL for a Unix socket */
    const char *socket_path; /* NULL for TCP */
    uint16_t port;
    bool tls;
    unsigned weight;
    enum server_state state;
    bool backup;

    /* With any source but the first, `host` is only the name that a certificate must have. */
    enum server_source source;
    const char *service;
    const char *namespace_name, *port_name; /* for Kubernetes; the second may be a number */
};

/* Where Kubernetes or Consul is. */
struct registry_settings {
    const char *url; /* without a final slash */
    const char *token, *token_file, *ca_file;
};

enum sticky_by { STICKY_BY_COOKIE, STICKY_BY_CLIENT, STICKY_BY_HEADER };

struct sticky_settings {
    enum sticky_by by;
    const char *header;
};

#define GRPC_HEALTH_PATH "/grpc.health.v1.Health/Check"

struct health_check_settings {
    const char *path, *host;
    const char *service; /* that a gRPC check asks about */
    nanos interval, timeout;
};

enum client_kind { CLIENT_NATIVE, CLIENT_LIBCURL };
enum upstream_protocol { UPSTREAM_HTTP1, UPSTREAM_HTTP2 };
enum host_header { HOST_HEADER_CLIENT, HOST_HEADER_UPSTREAM };

struct upstream_settings {
    const char *name;
    struct position position;
    ARRAY_OF(struct server_settings) servers;
    enum client_kind client;
    const char *proxy;      /* `scheme://[user:password@]host:port` */
    const char *proxy_host; /* without brackets */
    uint16_t proxy_port;
    nanos connect_timeout; /* 0 for `auto` */
    enum upstream_protocol protocol;
    enum host_header host_header;
    const char *ca_file, *tls_name, *tls_cert, *tls_key;
    bool tls_verify;
    unsigned max_idle_connections; /* on each worker thread */
    nanos max_idle_time, max_lifetime, tcp_keepalive;
    unsigned retries;
    nanos resolve_interval;
    const struct health_check_settings *health_check;
    const struct sticky_settings *sticky;
};

enum { POOL_MAX_THREADS = 1000, POOL_MAX_QUEUE = 10000, POOL_MAX_SLOTS = 1000000 };
enum { POOL_FIXED_QUEUE = 1024 };

enum growth { GROWTH_EAGER, GROWTH_QUEUE_FIRST };
enum when_full { WHEN_FULL_REJECT, WHEN_FULL_DROP_OLDEST };

/* A count that is left at `auto`, and so sets no bound. */
#define COUNT_AUTO UINT32_MAX

struct pool_settings {
    const char *name;
    unsigned threads, max_threads, requests_per_thread, max_in_flight, queue, max_streams;
    enum growth growth;
    nanos thread_idle;
    enum when_full when_full;
    bool adaptive;
    bool is_internal; /* linkd's own, whose jobs are not clients' requests */
};

struct header_edits {
    struct name_values set, add;
    struct strings remove;
    const struct header_edits *outer; /* those of a group around the route, which come first */
};

static inline bool header_edits_are_empty(const struct header_edits *edits)
{
    return !edits->set.count && !edits->add.count && !edits->remove.count && !edits->outer;
}

struct fixed_response {
    unsigned status;
    const char *type, *body, *file;
    struct slice content; /* of `body` or of `file` */
};

struct redirect_settings {
    const char *to;
    unsigned status;
    bool keep_path; /* so `to` has no query, and no final slash unless that is all of it */
};

/* What a route asks of a request, besides its place and method. The lists are in no order. */
struct when_settings {
    struct name_values headers, cookies, query;
    const char *path;
    const struct regex *regex; /* of `path` */
    unsigned count;            /* of all its conditions */
    const char *text;          /* a line for each, in order; it may hold secrets */
};

struct split_arm {
    const char *upstream;
    size_t upstream_index, pool_index;
    unsigned weight;
};

/* In the order of their upstreams' names. */
struct split_arms {
    unsigned total; /* of their weights */
    size_t count;
    struct split_arm items[];
};

struct api_key_settings {
    const char *file, *header;
};

struct forward_auth_settings {
    const char *upstream;
    size_t upstream_index, pool_index; /* its pool is the one named after it */
    const char *path;
    struct strings copy_headers;
    const char *identity_from; /* the header of its response that names the caller */
    const char *login_url;     /* in which every brace starts `{url}` or `{path}` */
};

struct basic_auth_settings {
    const char *file, *realm;
    bool pass_credentials;
};

struct jwt_settings {
    const char *jwks; /* a file or a URL */
    const char *issuer, *ca_file;
    struct strings audience;
    struct name_values claim_headers; /* from a header's name to a claim's */
    nanos refresh;
    bool pass_credentials;
};

/* One of these is set. */
struct auth_settings {
    const struct api_key_settings *api_keys;
    const struct basic_auth_settings *basic;
    const struct jwt_settings *jwt;
    const struct forward_auth_settings *forward;
};

enum limit_kind { LIMIT_BY_CLIENT, LIMIT_BY_TENANT, LIMIT_BY_ROUTE };

/* Whose requests are counted together. */
struct limit_key_settings {
    enum limit_kind kind; /* LIMIT_BY_CLIENT if there is a `header` */
    const char *header;
};

struct rate_limit_settings {
    const char *rate;
    nanos interval; /* between requests, at that rate */
    unsigned burst;
    struct limit_key_settings by;
};

/* What one route, or one group of routes, asks of a client. A request must pass the whole chain. */
struct access_rules {
    struct strings allow, deny; /* networks, files, and `unix` */
    const struct rate_limit_settings *rate_limit;
    const char *owner;                /* names the budget of `rate_limit`, from reload to reload */
    const struct access_rules *outer; /* those of the group around it, or NULL */
};

struct cors_settings {
    struct strings origins;          /* as a browser spells them, or with a `*` */
    struct strings methods, headers; /* empty for any */
    struct strings expose;
    bool credentials;
    nanos max_age;
};

/* Of a setting that may be a file or something else. */
static inline bool names_a_file(const char *text)
{
    return text && text[0] == '/';
}

enum cancel_on_close { CANCEL_AUTO, CANCEL_ALWAYS, CANCEL_NEVER };
enum priority { PRIORITY_CRITICAL, PRIORITY_NORMAL, PRIORITY_LOW };

struct route_cache_settings {
    nanos default_ttl, stale_on_failure;
};

/* A route, or a group of them. A route already has all that it takes from its groups. */
struct route_settings {
    const char *name; /* for logs and metrics; by default its host and path */
    struct position position;
    const char *path;
    struct strings host; /* in lower case, without a final dot */
    const char *listener;
    struct strings methods; /* in upper case; empty for all */
    const struct when_settings *when;
    const struct route_settings *group; /* the innermost that it is in, or NULL */

    /* A route has exactly one of these three. With `split`, `upstream` is the heaviest arm's. */
    const char *upstream;
    const struct redirect_settings *redirect;
    const struct fixed_response *respond;

    struct name_values split;
    struct split_arms *arms; /* NULL without `split` */
    const char *pool;
    size_t upstream_index, pool_index;
    nanos deadline, idle_timeout;
    uint64_t buffer_request, max_body;
    bool buffer_is_auto, spool;
    bool is_group;
    bool long_poll, compress, rewrite_location;
    enum cancel_on_close cancel_on_close;
    enum priority priority;
    const char *strip_prefix, *replace_prefix; /* the second takes the place of the first */
    const char *rewrite;
    struct header_edits request_headers, response_headers;
    const struct fixed_response *fallback;
    const struct route_cache_settings *cache;
    const struct auth_settings *auth;
    struct access_rules access;
    const struct cors_settings *cors;
};

struct cache_settings {
    uint64_t memory, max_object;
};

struct compression_settings {
    unsigned threads, queue, level;
};

struct pools_from_settings {
    const char *url;
    nanos interval;
    struct name_values headers;
};

struct store_settings {
    const char *url, *password, *ca_file;

    /* The parts of `url`, without their escapes. `secret` is its password, or else `password`. */
    const char *host, *user, *secret, *database;
    uint16_t port;
    bool tls;
};

#define MAX_LOOPS 256

struct config {
    struct arena arena;
    const char *file;     /* NULL if it came from the command line */
    struct table origins; /* where and how each value was written; private to the module */

    struct strings include; /* empty once loaded, since the files have become one */
    ARRAY_OF(struct listener_settings) listen;
    const struct address *admin_listen;
    unsigned loops, max_connections;
    bool loops_are_auto;
    const char *access_log; /* a path, "stdout", or NULL for off */
    struct strings access_log_fields;
    enum log_level log_level;
    nanos shutdown_delay, shutdown_timeout, upgrade_timeout;
    const char *pid_file;
    ARRAY_OF(struct network) trusted_proxies;
    struct strings trusted_proxy_texts;
    bool trust_unix_peers; /* `unix` was among them */
    const char *tenant_header, *identity_header;
    bool watch;
    struct acme_settings acme;
    struct limit_settings limits;
    struct spool_settings spool;
    struct cache_settings cache;
    struct compression_settings compression;
    const struct pools_from_settings *pools_from;
    struct registry_settings kubernetes, consul;
    const struct store_settings *rate_limit_store;

    ARRAY_OF(struct upstream_settings) upstreams;
    ARRAY_OF(struct pool_settings) pools; /* with those that routes use without declaring them */
    ARRAY_OF(struct route_settings) routes, groups; /* each in the order of the file */
};

static inline bool config_uses_acme(const struct config *config)
{
    for (size_t i = 0; i < config->listen.count; i++)
        if (listener_uses_acme(&config->listen.items[i]))
            return true;
    return false;
}
