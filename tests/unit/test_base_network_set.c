#include "linkd/base/network_set.h"
#include "linkd/base/random.h"
#include "unit.h"

/* Few bits are set, so that networks often hold or touch each other. */
static struct ip some_ip(uint64_t *seed)
{
    struct ip ip;
    const bool is_v4 = random_next(seed) % 2;
    ck_assert(ip_parse(is_v4 ? SLICE("0.0.0.0") : SLICE("::"), &ip));
    for (uint64_t bits = random_next(seed) % 4; bits > 0; bits--) {
        const uint64_t bit = random_next(seed) % (is_v4 ? 32 : 128);
        ip.bytes[15 - bit / 8] |= 1u << bit % 8;
    }
    return ip;
}

static struct network some_network(uint64_t *seed)
{
    struct network network = {some_ip(seed), 0};
    const uint64_t bits = ip_is_v4(&network.base) ? 32 : 128;
    network.prefix = (uint8_t)(128 - random_next(seed) % (bits + 1));
    struct address_text text;
    ck_assert(network_parse(network_format(&network, &text), &network)); /* clears the rest */
    return network;
}

START_TEST(it_agrees_with_trying_each_network)
{
    uint64_t seed = 1;
    for (size_t round = 0; round < 400; round++) {
        struct network networks[20];
        const size_t count = round % COUNT_OF(networks);
        for (size_t i = 0; i < count; i++)
            networks[i] = some_network(&seed);
        struct network_set *set = network_set_create(networks, count);

        size_t wrong = 0;
        for (size_t probe = 0; probe < 100; probe++) {
            const struct ip ip = probe < count ? networks[probe].base : some_ip(&seed);
            bool expected = false;
            for (size_t i = 0; i < count; i++)
                expected |= ip_is_v4(&networks[i].base) == ip_is_v4(&ip) &&
                            network_contains(&networks[i], &ip);
            wrong += network_set_has(set, &ip) != expected;
        }
        ck_assert_uint_eq(wrong, 0);
        network_set_destroy(set);
    }
}
END_TEST

UNIT_MAIN(it_agrees_with_trying_each_network)
