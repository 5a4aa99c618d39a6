/* What a loop has granted by itself, and how that ended, until it tells admission in one batch.
 * Only that loop touches its journal. A pool lasts for as long as any entry names it. */
#include "internal.h"

#include <stdlib.h>

enum { ENTRIES = 256, MOST_SPARE = 1024 };

enum news { NEWS_GRANTED, NEWS_CONCLUDED, NEWS_TICK };

struct entry {
    struct pool *pool;
    struct ticket *ticket;
    nanos at;
    enum news news;
    enum outcome outcome;
};

struct journal {
    unsigned stripe;
    struct timer timer;
    struct ticket *spare;
    size_t spare_count;
    size_t told, count; /* of the entries */
    struct entry entries[ENTRIES];
};

static void recycle(struct journal *journal, struct ticket *ticket)
{
    if (journal->spare_count == MOST_SPARE) {
        free(ticket);
        return;
    }
    ticket->next = journal->spare;
    journal->spare = ticket;
    journal->spare_count++;
}

static void tell(struct journal *journal, const struct entry *entry)
{
    struct pool *pool = entry->pool;
    switch (entry->news) {
    case NEWS_GRANTED:
        admission_granted(pool->admission, &entry->ticket->permit, entry->at);
        break;
    case NEWS_CONCLUDED:
        admission_conclude(pool->admission, &entry->ticket->permit, entry->outcome, entry->at);
        recycle(journal, entry->ticket);
        pool->redeemed++;
        break;
    case NEWS_TICK:
        pool->awaits_tick = false;
        break;
    }
}

/* Unlocking can add entries, or flush again, so the journal is in order before each unlock. */
void journal_flush(struct journal *journal)
{
    for (size_t left = journal->count - journal->told; left > 0 && journal->count > 0;) {
        struct pool *pool = journal->entries[journal->told].pool;
        pool_lock(pool);
        for (; journal->told < journal->count && journal->entries[journal->told].pool == pool;
             left -= left > 0)
            tell(journal, &journal->entries[journal->told++]);
        if (journal->told == journal->count)
            journal->told = journal->count = 0;
        pool_advance(pool);
        pool_unlock(pool);
    }
}

static void add(struct journal *journal, struct entry entry)
{
    while (journal->count == ENTRIES)
        journal_flush(journal);
    if (journal->count == 0)
        timer_set(&journal->timer, entry.at + ADMISSION_TICK);
    journal->entries[journal->count++] = entry;
}

struct ticket *journal_grant(struct journal *journal, const struct job *job)
{
    struct ticket *ticket = journal->spare;
    if (ticket) {
        journal->spare = ticket->next;
        journal->spare_count--;
    } else {
        ticket = xmalloc(sizeof *ticket);
    }
    permit_init(&ticket->permit, job->method, job->path, job->priority, job->deadline);
    ticket->is_journaled = true;
    add(journal, (struct entry){job->pool, ticket, job->started_at, .news = NEWS_GRANTED});
    return ticket;
}

void journal_conclude(struct journal *journal, struct pool *pool, struct ticket *ticket,
                      enum outcome outcome)
{
    add(journal, (struct entry){pool, ticket, loop_now(), NEWS_CONCLUDED, outcome});
    if (!atomic_load_explicit(&pool->is_open, memory_order_relaxed))
        journal_flush(journal);
}

void journal_tick(struct journal *journal, struct pool *pool)
{
    add(journal, (struct entry){pool, .at = loop_now(), .news = NEWS_TICK});
}

struct stripe *journal_stripe(const struct journal *journal, const struct pool *pool)
{
    return &atomic_load_explicit(&pool->stripes, memory_order_relaxed)[journal->stripe];
}

static void on_timer(struct timer *timer)
{
    struct journal *journal = CONTAINER_OF(timer, struct journal, timer);
    journal_flush(journal);
    if (journal->count > 0)
        timer_set(timer, loop_now() + ADMISSION_TICK);
}

static void *create(struct loop *loop)
{
    static atomic_uint journals;
    struct journal *journal = xcalloc(1, sizeof *journal);
    journal->stripe = journals++ % STRIPES;
    timer_init(&journal->timer, loop, "admission", on_timer);
    return journal;
}

static void destroy(void *state)
{
    struct journal *journal = state;
    journal_flush(journal);
    timer_cancel(&journal->timer);
    for (struct ticket *ticket; (ticket = journal->spare); free(ticket))
        journal->spare = ticket->next;
    free(journal);
}

struct journal *journal_of(struct loop *loop)
{
    static struct loop_local local = {.create = create, .destroy = destroy};
    return loop_local(loop, &local);
}
