#include "unit.h"

#include "linkd/loop/loop.h"

#include <semaphore.h>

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

struct slow_sender {
    struct mail errand;
    struct inbox inbox;
    sem_t has_posted, may_return;
};

static void post_and_stall(struct mail *errand, unsigned bits)
{
    struct slow_sender *sender = CONTAINER_OF(errand, struct slow_sender, errand);
    mail_post(sender->inbox.loop, &sender->inbox.mail, bits);
    sem_post(&sender->has_posted);
    sem_wait(&sender->may_return);
}

static void let_return(void *sender)
{
    sem_post(&((struct slow_sender *)sender)->may_return);
}

START_TEST(a_sender_that_stalls_holds_up_no_other)
{
    struct loop *stalling = loop_create("stalling"), *receiver = loop_create("receiver");
    struct slow_sender sender = {
        .errand = {.deliver = post_and_stall},
        .inbox = {.mail = {.deliver = receive}, .loop = receiver},
    };
    sem_init(&sender.has_posted, 0, 0);
    sem_init(&sender.may_return, 0, 0);
    ck_assert(loop_spawn(stalling) && loop_spawn(receiver));
    mail_post(stalling, &sender.errand, 1);
    sem_wait(&sender.has_posted);

    loop_call(receiver, let_return, &sender);

    ck_assert_uint_eq(sender.inbox.deliveries, 1);
    struct loop *loops[] = {stalling, receiver};
    for (size_t i = 0; i < COUNT_OF(loops); i++) {
        loop_stop(loops[i]);
        loop_join(loops[i]);
        loop_destroy(loops[i]);
    }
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
          a_sender_that_stalls_holds_up_no_other, a_timer_fires_when_it_was_last_set_and_not_before)
