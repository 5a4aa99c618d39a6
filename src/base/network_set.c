/* A trie that takes four bits of an address at each level. A node's children lie side by side, and
 * one is found by counting the bits below its own, so a node takes eight bytes. */
#include "linkd/base/network_set.h"

#include <stdlib.h>

enum { STRIDE = 4, IPV4_DEPTH = 96 };
enum { IPV6_ROOT, IPV4_ROOT, ROOTS };

struct node {
    uint16_t inside, has_child; /* a bit for each value of the next four bits */
    uint32_t first_child;
};

struct network_set {
    struct node *nodes;
    size_t count, capacity;
};

static unsigned digit_at(const struct ip *ip, unsigned depth)
{
    return ip->bytes[depth / 8] >> (depth % 8 ? 0 : STRIDE) & 15;
}

static uint32_t child_of(struct node node, unsigned digit)
{
    return node.first_child + (uint32_t)__builtin_popcount(node.has_child & ((1u << digit) - 1));
}

static uint32_t add_nodes(struct network_set *set, size_t count)
{
    set->count += count;
    if (set->count > set->capacity) {
        set->capacity = 2 * set->count;
        set->nodes = xrealloc(set->nodes, set->capacity * sizeof *set->nodes);
    }
    return (uint32_t)(set->count - count);
}

/* `networks` are sorted, and agree in their first `depth` bits. */
static void fill(struct network_set *set, uint32_t index, const struct network *networks,
                 size_t count, unsigned depth)
{
    struct node node = {0};
    for (size_t i = 0; i < count; i++) {
        const unsigned digit = digit_at(&networks[i].base, depth);
        const int spare_bits = (int)(depth + STRIDE) - networks[i].prefix;
        if (spare_bits < 0)
            node.has_child |= 1u << digit;
        else
            node.inside |= ((1u << (1u << spare_bits)) - 1) << digit;
    }
    node.has_child &= ~node.inside;
    node.first_child = add_nodes(set, (size_t)__builtin_popcount(node.has_child));
    set->nodes[index] = node;

    for (size_t start = 0, end = 0; start < count; start = end) {
        const unsigned digit = digit_at(&networks[start].base, depth);
        while (end < count && digit_at(&networks[end].base, depth) == digit)
            end++;
        if (node.has_child >> digit & 1)
            fill(set, child_of(node, digit), networks + start, end - start, depth + STRIDE);
    }
}

static int ipv4_first(const void *a, const void *b)
{
    const struct network *left = a, *right = b;
    const int by_family = ip_is_v4(&right->base) - ip_is_v4(&left->base);
    return by_family ? by_family : memcmp(&left->base, &right->base, sizeof left->base);
}

struct network_set *network_set_create(struct network *networks, size_t count)
{
    struct network_set *set = xcalloc(1, sizeof *set);
    qsort(networks, count, sizeof *networks, ipv4_first);
    size_t ipv4 = 0;
    while (ipv4 < count && ip_is_v4(&networks[ipv4].base))
        ipv4++;

    add_nodes(set, ROOTS);
    fill(set, IPV4_ROOT, networks, ipv4, IPV4_DEPTH);
    fill(set, IPV6_ROOT, networks + ipv4, count - ipv4, 0);
    set->nodes = xrealloc(set->nodes, set->count * sizeof *set->nodes);
    return set;
}

void network_set_destroy(struct network_set *set)
{
    free(set->nodes);
    free(set);
}

bool network_set_has(const struct network_set *set, const struct ip *ip)
{
    const bool is_v4 = ip_is_v4(ip);
    struct node node = set->nodes[is_v4 ? IPV4_ROOT : IPV6_ROOT];
    for (unsigned depth = is_v4 ? IPV4_DEPTH : 0;; depth += STRIDE) {
        const unsigned digit = digit_at(ip, depth);
        if (!(node.has_child >> digit & 1))
            return node.inside >> digit & 1;
        node = set->nodes[child_of(node, digit)];
    }
}
