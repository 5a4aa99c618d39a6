/* Socket addresses, IP addresses and networks. Nothing here looks up a name. */
#pragma once

#include "linkd/base/arena.h"
#include "linkd/base/slice.h"

#include <sys/socket.h>

/* An IPv4 address is held in its IPv6-mapped form, so that each address has one spelling. */
struct ip {
    uint8_t bytes[16];
};

struct network {
    struct ip base;
    uint8_t prefix; /* in bits of the IPv6 form */
};

/* IPv4, IPv6 or Unix. */
struct address {
    struct sockaddr_storage storage;
    socklen_t len;
};

/* Room for the text of any of the three, with its NUL. */
struct address_text {
    char text[128];
};

/* The parts of `host`, `host:port` or `[::1]:port`. Neither has been checked. */
struct authority {
    struct slice host; /* with any brackets */
    struct slice port; /* all that follows the colon after the host */
    bool has_port;     /* there is such a colon */
};

struct authority authority_split(struct slice text);

/* `[::1]` gives `::1`. What is not wholly in brackets stays as it is. */
struct slice host_without_brackets(struct slice host);

/* A copy, as it stands in a URL: an IPv6 address gets brackets. */
const char *host_with_brackets(const char *host, struct arena *arena);

bool ip_parse(struct slice text, struct ip *ip);
struct slice ip_format(const struct ip *ip, struct address_text *out);
bool ip_equal(const struct ip *a, const struct ip *b);
bool ip_is_v4(const struct ip *ip);
bool ip_is_loopback(const struct ip *ip);

/* `10.0.0.0/8`, `::1/128`, or one address. */
bool network_parse(struct slice text, struct network *network);
struct slice network_format(const struct network *network, struct address_text *out);
bool network_contains(const struct network *network, const struct ip *ip);
bool networks_contain(const struct network *networks, size_t count, const struct ip *ip);

/* `127.0.0.1:8000`, `[::1]:8000`, `localhost:8000`, `:8000`, `*:8000` or `unix:/run/linkd.sock`. */
bool address_parse(struct slice text, struct address *address);
void address_from_ip(const struct ip *ip, uint16_t port, struct address *address);
struct slice address_format(const struct address *address, struct address_text *out);
bool address_equal(const struct address *a, const struct address *b);

/* False for a Unix socket. */
bool address_ip(const struct address *address, struct ip *ip);

/* 0 for a Unix socket. */
uint16_t address_port(const struct address *address);
