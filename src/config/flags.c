/* The command line, as the document that says the same. Errors are put down to the flag. */
#include "linkd/config/config.h"

#include "reader.h"

#include <unistd.h>

enum { HTTPS_PORT = 443 };

static struct node *make_node(struct arena *arena, enum node_kind kind, const char *flag)
{
    struct document_source *source = ARENA_NEW(arena, struct document_source);
    source->name = flag;
    struct node *node = ARENA_NEW(arena, struct node);
    *node = (struct node){kind, .source = source};
    return node;
}

static struct node *scalar(struct arena *arena, const char *flag, const char *text)
{
    struct node *node = make_node(arena, NODE_SCALAR, flag);
    node->text = slice_of(text);
    return node;
}

/* To a mapping, or with no `key` to a list. Returns `value`. */
static struct node *add(struct arena *arena, struct node *parent, const char *key,
                        struct node *value)
{
    struct entry *entries = ARENA_ARRAY(arena, struct entry, parent->count + 1);
    for (size_t i = 0; i < parent->count; i++)
        entries[i] = parent->entries[i];
    entries[parent->count++] =
        (struct entry){key ? scalar(arena, value->source->name, key) : NULL, value};
    parent->entries = entries;
    return value;
}

/* Unless `text` is NULL. */
static void add_text(struct arena *arena, struct node *parent, const char *key, const char *flag,
                     const char *text)
{
    if (text)
        add(arena, parent, key, scalar(arena, flag, text));
}

static bool has_ipv6(void)
{
    const int fd = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return fd >= 0 && close(fd) == 0;
}

static void add_listener(struct arena *arena, struct node *listen, const char *name,
                         const char *address)
{
    const bool is_https = text_equal(name, "https");
    const char *flag = is_https ? "--listen" : "--listen-http";
    struct node *listener = add(arena, listen, NULL, make_node(arena, NODE_MAPPING, flag));
    add_text(arena, listener, "address", flag, address);
    add_text(arena, listener, "name", flag, name);
    add_text(arena, listener, "tls", "--domain", is_https ? "auto" : NULL);
}

/* An authority tries a host's IPv6 address first. */
static void add_listeners(struct arena *arena, struct node *listen, const char *name,
                          const char *given, const char *usual_port)
{
    add_listener(arena, listen, name, given ? given : usual_port);
    if (!given && has_ipv6())
        add_listener(arena, listen, name, arena_printf(arena, "[::]%s", usual_port).at);
}

static void place_route(struct arena *arena, struct node *route, const struct config_flags *flags,
                        const char *listener)
{
    struct node *hosts = add(arena, route, "host", make_node(arena, NODE_LIST, "--domain"));
    for (size_t i = 0; i < COUNT_OF(flags->domains); i++)
        add_text(arena, hosts, NULL, "--domain", flags->domains[i]);
    add_text(arena, route, "listener", "--domain", listener);
}

static struct node *add_route(struct arena *arena, struct node *routes, const char *flag)
{
    struct node *route = add(arena, routes, NULL, make_node(arena, NODE_MAPPING, flag));
    add_text(arena, route, "path", flag, "/*");
    return route;
}

static const char *redirect_target(struct arena *arena, const char *listen)
{
    struct address address;
    const uint16_t port = address_parse(slice_of(listen), &address) ? address_port(&address) : 0;
    return port && port != HTTPS_PORT ? arena_printf(arena, "https://{host}:%u", port).at
                                      : "https://{host}";
}

static void add_public_site(struct arena *arena, struct node *root, struct node *routes,
                            const struct config_flags *flags)
{
    struct node *listen = add(arena, root, "listen", make_node(arena, NODE_LIST, "--listen"));
    add_listeners(arena, listen, "http", flags->listen_http, ":80");
    add_listeners(arena, listen, "https", flags->listen, ":443");

    struct node *redirect = add_route(arena, routes, "--domain");
    place_route(arena, redirect, flags, "http");
    add_text(arena, redirect, "redirect", "--domain", redirect_target(arena, flags->listen));

    struct node *acme = add(arena, root, "acme", make_node(arena, NODE_MAPPING, "--domain"));
    add_text(arena, acme, "email", "--acme-email", flags->acme_email);
    add_text(arena, acme, "directory", "--acme-directory", flags->acme_directory);
    add_text(arena, acme, "ca_file", "--acme-ca-file", flags->acme_ca_file);
    add_text(arena, acme, "storage", "--acme-storage", flags->acme_storage);
}

struct config *config_from_flags(const struct config_flags *flags, struct error *error)
{
    struct reader reader;
    reader_start(&reader, NULL, error);
    struct arena *arena = &reader.scratch;

    struct node *root = make_node(arena, NODE_MAPPING, "--upstream");
    struct node *upstreams =
        add(arena, root, "upstreams", make_node(arena, NODE_MAPPING, "--upstream"));
    add_text(arena, upstreams, "app", "--upstream", flags->upstream);
    struct node *routes = add(arena, root, "routes", make_node(arena, NODE_LIST, "--upstream"));
    struct node *route = add_route(arena, routes, flags->domains[0] ? "--domain" : "--upstream");
    add_text(arena, route, "upstream", "--upstream", "app");
    add_text(arena, route, "deadline", "--deadline", flags->deadline);
    if (flags->domains[0]) {
        place_route(arena, route, flags, "https");
        add_public_site(arena, root, routes, flags);
    } else {
        add_text(arena, root, "listen", "--listen", flags->listen);
    }
    return reader_finish(&reader, root, NULL);
}
