#include "unit.h"

#include "linkd/loop/loop.h"

struct inbox {
    struct mail mail;
    struct loop *loop;
    struct mail *to_withdraw;
    unsigned deliveries, bits;
};

static void receive(struct mail *mail, unsigned bits)
{
    struct inbox *inbox = CONTAINER_OF(mail, struct inbox, mail);
    inbox->deliveries++;
    inbox->bits |= bits;
    if (inbox->to_withdraw)
        mail_withdraw(inbox->loop, inbox->to_withdraw);
}

START_TEST(mail_that_waits_gathers_bits_and_can_be_withdrawn)
{
    struct loop *loop = loop_create("test");
    struct inbox second = {.mail = {.deliver = receive}};
    struct inbox first = {.mail = {.deliver = receive}, .loop = loop, .to_withdraw = &second.mail};
    mail_post(loop, &first.mail, 1);
    mail_post(loop, &second.mail, 1);
    mail_post(loop, &first.mail, 4);
    loop_stop(loop);
    loop_run(loop);

    ck_assert_uint_eq(first.deliveries, 1);
    ck_assert_uint_eq(first.bits, 5);
    ck_assert_uint_eq(second.deliveries, 0);
    loop_destroy(loop);
}
END_TEST

struct rally {
    struct mail ball;
    struct loop *players[2];
    unsigned strokes;
};

enum { STROKES = 5000 };

static void strike(struct mail *ball, unsigned bits)
{
    struct rally *rally = CONTAINER_OF(ball, struct rally, ball);
    if (++rally->strokes < STROKES)
        mail_post(rally->players[rally->strokes % 2], ball, bits);
    else
        loop_stop(rally->players[0]);
}

START_TEST(no_wake_up_is_lost_between_two_loops)
{
    struct rally rally = {{.deliver = strike}, {loop_create("near"), loop_create("far")}, 0};
    ck_assert(loop_spawn(rally.players[1]));
    mail_post(rally.players[0], &rally.ball, 1);
    loop_run(rally.players[0]);
    loop_stop(rally.players[1]);
    loop_join(rally.players[1]);

    ck_assert_uint_eq(rally.strokes, STROKES);
    loop_destroy(rally.players[0]);
    loop_destroy(rally.players[1]);
}
END_TEST

struct alarm {
    struct timer timer;
    nanos rang_at;
};

static void ring(struct timer *timer)
{
    CONTAINER_OF(timer, struct alarm, timer)->rang_at = clock_now();
    loop_stop(timer->loop);
}

START_TEST(a_timer_fires_when_it_was_last_set_and_not_before)
{
    struct loop *loop = loop_create("test");
    struct alarm moved = {0}, silenced = {0};
    timer_init(&moved.timer, loop, "moved", ring);
    timer_init(&silenced.timer, loop, "silenced", ring);
    const nanos now = clock_now();
    timer_set(&silenced.timer, now);
    timer_set(&silenced.timer, NEVER);
    timer_set(&moved.timer, now + HOUR);
    timer_set(&moved.timer, now + MILLISECOND);
    timer_set(&moved.timer, now + 20 * MILLISECOND);
    loop_run(loop);

    ck_assert_int_ge(moved.rang_at, now + 20 * MILLISECOND);
    ck_assert_int_eq(silenced.rang_at, 0);
    timer_cancel(&silenced.timer);
    loop_destroy(loop);
}
END_TEST

UNIT_MAIN(mail_that_waits_gathers_bits_and_can_be_withdrawn, no_wake_up_is_lost_between_two_loops,
          a_timer_fires_when_it_was_last_set_and_not_before)
