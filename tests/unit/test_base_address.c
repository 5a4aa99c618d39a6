#include "unit.h"

#include "linkd/base/address.h"

static struct address address_of(const char *text)
{
    struct address address;
    ck_assert_msg(address_parse(slice_of(text), &address), "%s", text);
    return address;
}

static struct ip ip_of(const char *text)
{
    struct ip ip;
    ck_assert_msg(ip_parse(slice_of(text), &ip), "%s", text);
    return ip;
}

START_TEST(an_address_has_one_spelling)
{
    static const char *const cases[][2] = {
        {"10.0.200.1:80", "10.0.200.1:80"}, {"LocalHost:8000", "127.0.0.1:8000"},
        {":8000", "0.0.0.0:8000"},          {"*:65535", "0.0.0.0:65535"},
        {"[0:0::1]:1", "[::1]:1"},          {"[::ffff:1.2.3.4]:5", "1.2.3.4:5"},
        {"unix:/run/a:b", "unix:/run/a:b"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct address_text text;
        const struct address given = address_of(cases[i][0]), plain = address_of(cases[i][1]);
        ck_assert_str_eq(address_format(&given, &text).at, cases[i][1]);
        ck_assert(address_equal(&given, &plain));
        const struct address other = address_of(cases[(i + 1) % COUNT_OF(cases)][0]);
        ck_assert(!address_equal(&given, &other));
    }
}
END_TEST

START_TEST(other_text_is_no_address)
{
    static const char *const cases[] = {"",      "80",    "1.2.3.4",       "1.2.3:80",     ":65536",
                                        ":-1",   "[:80",  "::1:80",        "[1.2.3.4]:80", "[]:80",
                                        "[::1]", "unix:", "example.com:80"};
    struct address address;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        ck_assert_msg(!address_parse(slice_of(cases[i]), &address), "%s", cases[i]);

    char path[200];
    memset(path, 'a', sizeof path);
    memcpy(path, "unix:", sizeof "unix:" - 1);
    ck_assert(address_parse((struct slice){path, 5 + 107}, &address));
    ck_assert(!address_parse((struct slice){path, 5 + 108}, &address));
}
END_TEST

START_TEST(a_network_holds_what_shares_its_prefix)
{
    static const struct {
        const char *network, *spelt, *inside, *outside;
    } cases[] = {
        {"172.16.9.9/12", "172.16.0.0/12", "172.31.255.255", "172.32.0.0"},
        {"0.0.0.0/0", "0.0.0.0/0", "::ffff:9.9.9.9", "::1"},
        {"10.0.0.1", "10.0.0.1/32", "10.0.0.1", "10.0.0.0"},
        {"FD00::/7", "fc00::/7", "fc00::1", "fe00::"},
    };
    struct network network;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct address_text text;
        const struct ip inside = ip_of(cases[i].inside), outside = ip_of(cases[i].outside);
        ck_assert(network_parse(slice_of(cases[i].network), &network));
        ck_assert_str_eq(network_format(&network, &text).at, cases[i].spelt);
        ck_assert(network_contains(&network, &inside) && !network_contains(&network, &outside));
    }
    ck_assert(!network_parse(SLICE("10.0.0.0/33"), &network));
    ck_assert(!network_parse(SLICE("::/129"), &network));
    ck_assert(!network_parse(SLICE("10.0.0.0/"), &network));
}
END_TEST

START_TEST(loopback_is_known_in_both_families)
{
    const struct ip v4 = ip_of("127.9.0.1"), v6 = ip_of("::1"), other = ip_of("::127.0.0.1");
    ck_assert(ip_is_loopback(&v4) && ip_is_loopback(&v6) && !ip_is_loopback(&other));
}
END_TEST

START_TEST(an_authority_splits_at_the_colon_after_its_host)
{
    static const char *const cases[][3] = {
        {"a", "a", NULL},          {"a:", "a", ""},
        {"a:1:2", "a", "1:2"},     {"[::1]", "[::1]", NULL},
        {"[::1]:8", "[::1]", "8"}, {"[::1]x:8", "[::1]x", "8"},
        {"[::1", "[::1", NULL},    {"", "", NULL},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct authority parts = authority_split(slice_of(cases[i][0]));
        ck_assert_msg(slice_equal(parts.host, slice_of(cases[i][1])) &&
                          slice_equal(parts.port, slice_of(cases[i][2])) &&
                          parts.has_port == (cases[i][2] != NULL),
                      "%s", cases[i][0]);
    }
}
END_TEST

UNIT_MAIN(an_authority_splits_at_the_colon_after_its_host, an_address_has_one_spelling,
          other_text_is_no_address, a_network_holds_what_shares_its_prefix,
          loopback_is_known_in_both_families)
