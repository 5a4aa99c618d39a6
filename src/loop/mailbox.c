/* Mail between threads. event_active() is only a doorbell: it is rung once for however much mail
 * arrives before the receiver looks. internal.h says what the lock guards. */
#include "internal.h"

static void ring(struct loop *receiver)
{
    if (!atomic_exchange(&receiver->mailbox.is_rung, true))
        event_active(&receiver->mailbox.doorbell, EV_READ, 0);
    loop_release(receiver);
}

void mailbox_ring_owed(struct loop *loop)
{
    struct mailbox *box = &loop->mailbox;
    while (box->owed_count > 0)
        ring(box->owed[--box->owed_count]);
}

static bool is_owed(const struct loop *receiver)
{
    for (size_t i = 0; running_loop && i < running_loop->mailbox.owed_count; i++)
        if (running_loop->mailbox.owed[i] == receiver)
            return true;
    return false;
}

/* Ringing at once would let the receiver take this CPU for each mail in turn. Each sender owes a
 * ring of its own, so that one with a long turn holds up nobody else's mail. */
static void ring_soon(struct loop *receiver)
{
    struct mailbox *own = running_loop ? &running_loop->mailbox : NULL;
    if (own && own->owed_count < MAX_OWED_RINGS)
        own->owed[own->owed_count++] = receiver;
    else
        ring(receiver);
}

static void post_to_self(struct mailbox *box, struct mail *mail, unsigned bits)
{
    mail->own_bits |= bits;
    if (!link_is_listed(&mail->own_link))
        list_append(mail->delivered_in_turn == box->turn ? &box->own_next_turn : &box->own,
                    &mail->own_link);
}

void mail_post(struct loop *loop, struct mail *mail, unsigned bits)
{
    ASSERT(bits);
    struct mailbox *box = &loop->mailbox;
    if (loop == running_loop) {
        post_to_self(box, mail, bits);
        return;
    }
    pthread_mutex_lock(&box->lock);
    if (!atomic_fetch_or(&mail->bits, bits)) {
        list_append(&box->waiting, &mail->link);
        box->count++;
    }
    const bool must_ring = !box->is_rung && !is_owed(loop);
    if (must_ring) /* it may find the mail by itself, and be destroyed, before we ring */
        atomic_fetch_add(&loop->references, 1);
    pthread_mutex_unlock(&box->lock);

    if (must_ring)
        ring_soon(loop);
}

/* Under the lock. */
static unsigned take_others_bits(struct mailbox *box, struct mail *mail)
{
    box->count -= link_is_listed(&mail->link);
    link_remove(&mail->link);
    return atomic_exchange(&mail->bits, 0);
}

static unsigned take_own_bits(struct mail *mail)
{
    const unsigned bits = mail->own_bits;
    mail->own_bits = 0;
    link_remove(&mail->own_link);
    return bits;
}

/* Both kinds of post are delivered together, so that neither overtakes the other. */
static unsigned take_all_bits(struct mailbox *box, struct mail *mail)
{
    unsigned bits = take_own_bits(mail);
    if (atomic_load(&mail->bits)) {
        pthread_mutex_lock(&box->lock);
        bits |= take_others_bits(box, mail);
        pthread_mutex_unlock(&box->lock);
    }
    return bits;
}

void mail_withdraw(struct loop *loop, struct mail *mail)
{
    take_all_bits(&loop->mailbox, mail);
}

void mailbox_deliver_own(struct loop *loop)
{
    struct mailbox *box = &loop->mailbox;
    for (struct link *link; (link = list_first(&box->own));) {
        struct mail *mail = CONTAINER_OF(link, struct mail, own_link);
        const unsigned bits = take_all_bits(box, mail);
        mail->delivered_in_turn = box->turn;
        loop_enter(loop, mail->name);
        mail->deliver(mail, bits);
    }
}

bool mailbox_end_turn(struct loop *loop)
{
    struct mailbox *box = &loop->mailbox;
    box->turn++;
    list_take_all(&box->own, &box->own_next_turn);
    return !list_is_empty(&box->own);
}

/* Mail is taken one at a time, since delivering one may withdraw another. What arrives meanwhile
 * waits for the next ring, so that sockets and timers get their turn. */
static void on_doorbell(evutil_socket_t fd, short events, void *argument)
{
    (void)fd, (void)events;
    struct loop *loop = argument;
    struct mailbox *box = &loop->mailbox;

    pthread_mutex_lock(&box->lock);
    box->is_rung = false;
    for (size_t left = box->count; left > 0 && box->count > 0; left--) {
        struct mail *mail = CONTAINER_OF(list_first(&box->waiting), struct mail, link);
        const unsigned bits = take_others_bits(box, mail) | take_own_bits(mail);
        pthread_mutex_unlock(&box->lock);
        loop_enter(loop, mail->name);
        mail->deliver(mail, bits);
        pthread_mutex_lock(&box->lock);
    }
    pthread_mutex_unlock(&box->lock);
}

void mailbox_init(struct loop *loop)
{
    pthread_mutex_init(&loop->mailbox.lock, NULL);
    list_init(&loop->mailbox.waiting);
    list_init(&loop->mailbox.own);
    list_init(&loop->mailbox.own_next_turn);
    loop->mailbox.turn = 1;
    event_assign(&loop->mailbox.doorbell, loop->base, -1, 0, on_doorbell, loop);
}

void mailbox_destroy(struct loop *loop)
{
    event_del(&loop->mailbox.doorbell);
    pthread_mutex_destroy(&loop->mailbox.lock);
}
