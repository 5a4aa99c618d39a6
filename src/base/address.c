#include "linkd/base/address.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <stdio.h>
#include <sys/un.h>

enum { MAPPED_BYTES = 12, MAPPED_BITS = 8 * MAPPED_BYTES, IP_BITS = 128 };

static const uint8_t mapped_prefix[MAPPED_BYTES] = {[10] = 0xff, [11] = 0xff};

static struct ip ip_from_v4(const void *four_bytes)
{
    struct ip ip;
    memcpy(mempcpy(ip.bytes, mapped_prefix, MAPPED_BYTES), four_bytes, 4);
    return ip;
}

bool ip_equal(const struct ip *a, const struct ip *b)
{
    return memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

bool ip_is_v4(const struct ip *ip)
{
    return memcmp(ip->bytes, mapped_prefix, MAPPED_BYTES) == 0;
}

bool ip_is_loopback(const struct ip *ip)
{
    if (ip_is_v4(ip))
        return ip->bytes[MAPPED_BYTES] == IN_LOOPBACKNET;
    return memcmp(ip->bytes, &in6addr_loopback, sizeof ip->bytes) == 0;
}

bool ip_parse(struct slice text, struct ip *ip)
{
    char terminated[INET6_ADDRSTRLEN] = "";
    if (text.len == 0 || text.len >= sizeof terminated || slice_has(text, '\0'))
        return false;
    memcpy(terminated, text.at, text.len);

    struct in_addr v4;
    if (inet_pton(AF_INET, terminated, &v4) != 1)
        return inet_pton(AF_INET6, terminated, ip->bytes) == 1;
    *ip = ip_from_v4(&v4);
    return true;
}

struct slice ip_format(const struct ip *ip, struct address_text *out)
{
    if (!ip_is_v4(ip))
        return slice_of(inet_ntop(AF_INET6, ip->bytes, out->text, sizeof out->text));

    /* Every client's address comes through here, and inet_ntop() would call sprintf(). */
    char *end = out->text;
    for (size_t i = MAPPED_BYTES; i < sizeof ip->bytes; i++) {
        struct digits digits;
        const struct slice part = slice_from_u64(&digits, ip->bytes[i], 10);
        end = mempcpy(end, part.at, part.len);
        *end++ = '.';
    }
    *--end = '\0';
    return (struct slice){out->text, (size_t)(end - out->text)};
}

static struct ip keep_prefix(struct ip ip, unsigned bits)
{
    for (size_t i = 0; i < sizeof ip.bytes; i++) {
        const unsigned kept = MIN(bits, 8);
        ip.bytes[i] &= (uint8_t)(0xff00 >> kept);
        bits -= kept;
    }
    return ip;
}

bool network_parse(struct slice text, struct network *network)
{
    const struct slice base = slice_before(text, '/');
    if (!ip_parse(base, &network->base))
        return false;

    const unsigned implied = slice_has(base, ':') ? 0 : MAPPED_BITS;
    uint64_t bits = IP_BITS - implied;
    if (base.len < text.len && !slice_to_u64(slice_from(text, base.len + 1), &bits))
        return false;
    if (bits > IP_BITS - implied)
        return false;
    network->prefix = (uint8_t)(implied + bits);
    network->base = keep_prefix(network->base, network->prefix);
    return true;
}

struct slice network_format(const struct network *network, struct address_text *out)
{
    const size_t len = ip_format(&network->base, out).len;
    const int bits = network->prefix - (ip_is_v4(&network->base) ? MAPPED_BITS : 0);
    snprintf(out->text + len, sizeof out->text - len, "/%d", bits);
    return slice_of(out->text);
}

bool network_contains(const struct network *network, const struct ip *ip)
{
    const struct ip kept = keep_prefix(*ip, network->prefix);
    return ip_equal(&kept, &network->base);
}

static void address_set(struct address *address, const void *socket_address, size_t len)
{
    *address = (struct address){.len = (socklen_t)len};
    memcpy(&address->storage, socket_address, len);
}

static bool parse_unix(struct slice path, struct address *address)
{
    struct sockaddr_un un = {.sun_family = AF_UNIX};
    if (path.len == 0 || path.len >= sizeof un.sun_path || slice_has(path, '\0'))
        return false;
    memcpy(un.sun_path, path.at, path.len);
    address_set(address, &un, offsetof(struct sockaddr_un, sun_path) + path.len + 1);
    return true;
}

struct authority authority_split(struct slice text)
{
    const size_t bracketed = slice_starts_with(text, SLICE("[")) ? slice_find(text, ']') : 0;
    const size_t colon = bracketed + slice_find(slice_from(text, bracketed), ':');
    return (struct authority){slice_upto(text, colon), slice_from(text, colon + 1),
                              colon < text.len};
}

struct slice host_without_brackets(struct slice host)
{
    const bool has_brackets = host.len >= 2 && host.at[0] == '[' && host.at[host.len - 1] == ']';
    return has_brackets ? (struct slice){host.at + 1, host.len - 2} : host;
}

const char *host_with_brackets(const char *host, struct arena *arena)
{
    return arena_printf(arena, strchr(host, ':') ? "[%s]" : "%s", host).at;
}

static bool parse_host(struct slice host, struct ip *ip)
{
    if (host.len == 0 || slice_equal(host, SLICE("*")))
        return ip_parse(SLICE("0.0.0.0"), ip);
    if (slice_equal_nocase(host, SLICE("localhost")))
        return ip_parse(SLICE("127.0.0.1"), ip);

    const struct slice bare = host_without_brackets(host);
    return slice_has(bare, ':') == (bare.len < host.len) && ip_parse(bare, ip);
}

void address_from_ip(const struct ip *ip, uint16_t port, struct address *address)
{
    if (ip_is_v4(ip)) {
        struct sockaddr_in in = {.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&in.sin_addr, ip->bytes + MAPPED_BYTES, sizeof in.sin_addr);
        address_set(address, &in, sizeof in);
    } else {
        struct sockaddr_in6 in6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
        memcpy(&in6.sin6_addr, ip->bytes, sizeof in6.sin6_addr);
        address_set(address, &in6, sizeof in6);
    }
}

bool address_parse(struct slice text, struct address *address)
{
    if (slice_starts_with_nocase(text, SLICE("unix:")))
        return parse_unix(slice_from(text, strlen("unix:")), address);

    const struct authority parts = authority_split(text);
    struct ip ip;
    uint64_t port;
    if (!parse_host(parts.host, &ip) || !slice_to_u64(parts.port, &port) || port > UINT16_MAX)
        return false;
    address_from_ip(&ip, (uint16_t)port, address);
    return true;
}

/* Empty for the unnamed socket of a client. */
static struct slice unix_path(const struct address *address)
{
    const struct sockaddr_un *un = (const struct sockaddr_un *)&address->storage;
    const size_t start = offsetof(struct sockaddr_un, sun_path);
    const size_t room = address->len > start ? MIN(address->len - start, sizeof un->sun_path) : 0;
    return (struct slice){un->sun_path, strnlen(un->sun_path, room)};
}

struct slice address_format(const struct address *address, struct address_text *out)
{
    struct ip ip;
    struct address_text host;
    if (!address_ip(address, &ip))
        snprintf(out->text, sizeof out->text, "unix:%.*s", SLICE_ARG(unix_path(address)));
    else
        snprintf(out->text, sizeof out->text, ip_is_v4(&ip) ? "%.45s:%u" : "[%.45s]:%u",
                 ip_format(&ip, &host).at, address_port(address));
    return slice_of(out->text);
}

bool address_equal(const struct address *a, const struct address *b)
{
    struct ip a_ip, b_ip;
    const bool a_has_ip = address_ip(a, &a_ip), b_has_ip = address_ip(b, &b_ip);
    if (a_has_ip != b_has_ip)
        return false;
    if (!a_has_ip)
        return slice_equal(unix_path(a), unix_path(b));
    return address_port(a) == address_port(b) && ip_equal(&a_ip, &b_ip);
}

bool address_ip(const struct address *address, struct ip *ip)
{
    switch (address->storage.ss_family) {
    case AF_INET:
        *ip = ip_from_v4(&((const struct sockaddr_in *)&address->storage)->sin_addr);
        return true;
    case AF_INET6:
        memcpy(ip->bytes, &((const struct sockaddr_in6 *)&address->storage)->sin6_addr,
               sizeof ip->bytes);
        return true;
    default:
        return false;
    }
}

uint16_t address_port(const struct address *address)
{
    switch (address->storage.ss_family) {
    case AF_INET:
        return ntohs(((const struct sockaddr_in *)&address->storage)->sin_port);
    case AF_INET6:
        return ntohs(((const struct sockaddr_in6 *)&address->storage)->sin6_port);
    default:
        return 0;
    }
}

bool networks_contain(const struct network *networks, size_t count, const struct ip *ip)
{
    for (size_t i = 0; i < count; i++)
        if (network_contains(&networks[i], ip))
            return true;
    return false;
}
