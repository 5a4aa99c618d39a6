#include "../../src/server/tls_internal.h"
#include "unit.h"

static struct ticket_key sealing_key(nanos now)
{
    struct ticket_key key;
    ck_assert(ticket_key_find(NULL, now, &key));
    return key;
}

static bool opens(const struct ticket_key *sealed_with, nanos now)
{
    struct ticket_key key;
    return ticket_key_find(sealed_with->name, now, &key) &&
           memcmp(key.cipher, sealed_with->cipher, sizeof key.cipher) == 0;
}

START_TEST(a_ticket_opens_for_its_lifetime_and_not_after_two)
{
    enum { STEPS = 5, TICKETS = 8 * STEPS };
    struct ticket_key keys[TICKETS];
    for (int i = 0; i < TICKETS; i++) {
        const nanos now = SECOND + i * (TICKET_LIFETIME / STEPS);
        keys[i] = sealing_key(now);
        ck_assert(i < STEPS || opens(&keys[i - STEPS], now));
        ck_assert(i < 2 * STEPS || !opens(&keys[i - 2 * STEPS], now));
    }
}
END_TEST

START_TEST(a_key_ages_while_nobody_connects)
{
    const struct ticket_key key = sealing_key(1000 * HOUR);
    ck_assert(!opens(&key, 1000 * HOUR + 2 * TICKET_LIFETIME));
}
END_TEST

START_TEST(the_place_of_a_missing_key_opens_nothing)
{
    ck_assert(!opens(&(struct ticket_key){0}, 2000 * HOUR));
}
END_TEST

UNIT_MAIN(a_ticket_opens_for_its_lifetime_and_not_after_two, a_key_ages_while_nobody_connects,
          the_place_of_a_missing_key_opens_nothing)
