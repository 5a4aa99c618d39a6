#include "linkd/net/proxy_header.h"

#define TEXT_SIGNATURE SLICE("PROXY ")
#define BINARY_SIGNATURE SLICE("\r\n\r\n\0\r\nQUIT\n")

/* Where the parts of version 2 lie. The addresses are followed by two ports, and then by
 * extensions, which are skipped. */
enum { AT_COMMAND = 12, AT_FAMILY, AT_LENGTH, AT_ADDRESSES = 16 };
enum { COMMAND_LOCAL = 0x20, COMMAND_PROXY };
enum { FAMILY_IPV4 = 1, FAMILY_IPV6, FAMILY_UNIX };
enum { LAST_TRANSPORT = 2, PORTS_SIZE = 4 };

static void take(struct proxy_header *header, struct slice *bytes, size_t most)
{
    const struct slice piece = slice_upto(*bytes, most);
    if (header->len < sizeof header->start)
        memcpy(header->start + header->len, piece.at,
               MIN(piece.len, sizeof header->start - header->len));
    header->len += piece.len;
    *bytes = slice_from(*bytes, piece.len);
}

static bool may_have(const struct proxy_header *header, struct slice signature)
{
    return memcmp(header->start, signature.at, MIN(header->len, signature.len)) == 0;
}

static bool take_address(struct slice *line, struct ip *ip)
{
    struct slice word;
    return slice_next(line, ' ', &word) && ip_parse(word, ip);
}

static bool is_port(struct slice word)
{
    uint64_t port;
    return slice_to_u64(word, &port) && port <= UINT16_MAX;
}

/* `TCP4 SOURCE DESTINATION PORT PORT`, the same with TCP6, or `UNKNOWN` and anything. */
static bool read_line(struct proxy_header *header, struct slice line)
{
    struct slice protocol, port;
    struct ip destination;
    if (!slice_next(&line, ' ', &protocol))
        return false;
    if (slice_equal(protocol, SLICE("UNKNOWN")))
        return true;
    header->names_client = true;
    return (slice_equal(protocol, SLICE("TCP4")) || slice_equal(protocol, SLICE("TCP6"))) &&
           take_address(&line, &header->client) && take_address(&line, &destination) &&
           slice_next(&line, ' ', &port) && is_port(port) && is_port(line);
}

static enum proxy_event feed_text(struct proxy_header *header, struct slice *bytes)
{
    take(header, bytes, MIN(slice_find(*bytes, '\n') + 1, PROXY_LINE_SIZE - header->len));
    if (!may_have(header, TEXT_SIGNATURE))
        return PROXY_INVALID;
    if (header->start[header->len - 1] != '\n')
        return header->len < PROXY_LINE_SIZE ? PROXY_MORE : PROXY_INVALID;
    const struct slice line = {header->start, header->len - strlen("\r\n")};
    return line.at[line.len] == '\r' && read_line(header, slice_from(line, TEXT_SIGNATURE.len))
               ? PROXY_WHOLE
               : PROXY_INVALID;
}

static bool read_addresses(struct proxy_header *header)
{
    const uint8_t *start = (const uint8_t *)header->start;
    const unsigned family = start[AT_FAMILY] >> 4, transport = start[AT_FAMILY] & 15;
    if (start[AT_COMMAND] == COMMAND_LOCAL)
        return true;
    if (start[AT_COMMAND] != COMMAND_PROXY || family > FAMILY_UNIX || transport > LAST_TRANSPORT)
        return false;
    header->names_client = family == FAMILY_IPV4 || family == FAMILY_IPV6;
    if (!header->names_client)
        return true;

    const size_t size = family == FAMILY_IPV4 ? 4 : sizeof header->client.bytes;
    header->client = (struct ip){{[10] = 0xff, 0xff}};
    memcpy(header->client.bytes + sizeof header->client.bytes - size, start + AT_ADDRESSES, size);
    return header->len >= AT_ADDRESSES + 2 * size + PORTS_SIZE;
}

static enum proxy_event feed_binary(struct proxy_header *header, struct slice *bytes)
{
    const uint8_t *start = (const uint8_t *)header->start;
    take(header, bytes, AT_ADDRESSES - MIN(header->len, AT_ADDRESSES));
    if (!may_have(header, BINARY_SIGNATURE))
        return PROXY_INVALID;
    if (header->len < AT_ADDRESSES)
        return PROXY_MORE;
    const size_t whole = AT_ADDRESSES + start[AT_LENGTH] * (size_t)256 + start[AT_LENGTH + 1];
    take(header, bytes, whole - header->len);
    if (header->len < whole)
        return PROXY_MORE;
    return read_addresses(header) ? PROXY_WHOLE : PROXY_INVALID;
}

enum proxy_event proxy_header_feed(struct proxy_header *header, struct slice *bytes)
{
    if (bytes->len == 0)
        return PROXY_MORE;
    const bool is_text = (header->len ? header->start : bytes->at)[0] == TEXT_SIGNATURE.at[0];
    return is_text ? feed_text(header, bytes) : feed_binary(header, bytes);
}
