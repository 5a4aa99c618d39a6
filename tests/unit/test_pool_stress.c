/* Several threads submit, signal and cancel at random while the pool is resized under them. */
#include "unit.h"

#include "linkd/base/random.h"
#include "linkd/pool/pool.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>

enum { SEEDS = 4, SUBMITTERS = 3, BATCHES = 80, BATCH = 16 };
enum { POKE = JOB_SIGNAL(0), STOP = JOB_SIGNAL(1) };
enum manner { ENDS_AT_ONCE, ENDS_BY_TIMER, WAITS, STREAMS, MANNERS };

struct task {
    struct job job;
    enum manner manner;
    struct timer timer;
    bool is_running;
    unsigned starts, dones;
    enum job_end end;
    sem_t is_done;
};

struct submitter {
    pthread_t thread;
    struct pool *pool;
    struct loop *loop;
    struct task *task; /* the one that the loop is to submit */
    enum submission submission;
    uint64_t random;
    uint64_t completed, rejected;
};

static atomic_int live_submitters;

static void finish(struct timer *timer)
{
    struct task *task = CONTAINER_OF(timer, struct task, timer);
    timer_cancel(timer);
    task->is_running = false;
    job_finish(&task->job, RESULT_SERVED);
}

static void start(struct job *job, struct loop *loop)
{
    struct task *task = CONTAINER_OF(job, struct task, job);
    ASSERT(job->started_at < job->deadline);
    task->starts++;
    task->is_running = true;
    timer_init(&task->timer, loop, "a task", finish);
    if (task->manner == ENDS_AT_ONCE)
        finish(&task->timer);
    else if (task->manner == ENDS_BY_TIMER)
        timer_set(&task->timer, clock_now() + 100 * MICROSECOND);
    else if (task->manner == STREAMS)
        job_become_stream(job);
}

static void on_signal(struct job *job, unsigned bits)
{
    struct task *task = CONTAINER_OF(job, struct task, job);
    ASSERT(task->is_running);
    if (bits & STOP)
        finish(&task->timer);
    else if (task->manner == STREAMS)
        job_become_stream(job);
}

static void done(struct job *job, enum job_end end)
{
    struct task *task = CONTAINER_OF(job, struct task, job);
    task->dones++;
    task->end = end;
    sem_post(&task->is_done);
}

static const struct job_ops ops = {.start = start, .signal = on_signal, .done = done};

static unsigned below(uint64_t *random, unsigned bound)
{
    return (unsigned)(random_next(random) % bound);
}

static void submit_at_home(void *argument)
{
    struct submitter *self = argument;
    self->submission = pool_submit(self->pool, &self->task->job);
}

static void poke_at_home(void *argument)
{
    pool_signal(argument, POKE);
}

/* NULL if it was refused. */
static struct task *submit(struct submitter *self)
{
    struct task *task = xcalloc(1, sizeof *task);
    const nanos now = clock_now();
    sem_init(&task->is_done, 0, 0);
    task->manner = below(&self->random, MANNERS);
    task->job.ops = &ops;
    task->job.submitted_at = now;
    task->job.deadline =
        now + (below(&self->random, 5) ? MINUTE : below(&self->random, 300) * MICROSECOND);
    task->job.priority = below(&self->random, 3);
    task->job.client_loop = self->loop;
    task->job.tenant = slice_upto(SLICE("abcde"), below(&self->random, 5));
    task->job.path = slice_upto(SLICE("/abc"), 1 + below(&self->random, 3));
    self->task = task;
    loop_call(self->loop, submit_at_home, self);
    if (self->submission == ADMIT_ACCEPTED)
        return task;
    self->rejected++;
    free(task);
    return NULL;
}

static void disturb(struct submitter *self, struct task *task)
{
    const unsigned choice = below(&self->random, 8);
    if (choice < 3)
        pool_signal(&task->job, POKE);
    else if (choice == 3)
        pool_client_left(&task->job);
    else if (choice == 4)
        loop_call(self->loop, poke_at_home, &task->job);
    else
        sched_yield();
}

static void collect(struct submitter *self, struct task *task)
{
    const bool was_queued = pool_cancel(&task->job, RESULT_TIMED_OUT, STOP);
    sem_wait(&task->is_done);
    pool_signal(&task->job, POKE);
    ASSERT(task->dones == 1 && task->starts == (task->end == JOB_FINISHED));
    ASSERT(!was_queued || task->end == JOB_WITHDRAWN);
    if (task->end == JOB_DROPPED || task->end == JOB_SHED)
        self->rejected++;
    else
        self->completed++;
    free(task);
}

static void *run_submitter(void *argument)
{
    struct submitter *self = argument;
    self->loop = loop_create("submitter");
    ASSERT(loop_spawn(self->loop));
    for (int batch = 0; batch < BATCHES; batch++) {
        struct task *tasks[BATCH];
        size_t count = 0;
        for (int i = 0; i < BATCH; i++)
            count += (tasks[count] = submit(self)) != NULL;
        for (size_t i = 0; i < count; i++)
            disturb(self, tasks[i]);
        for (size_t i = 0; i < count; i++)
            collect(self, tasks[i]);
    }
    loop_stop(self->loop);
    loop_join(self->loop);
    live_submitters--;
    return NULL;
}

static struct pool_settings any_settings(uint64_t *random)
{
    struct pool_settings settings = {.name = "stress"};
    settings.threads = below(random, 2) * (1 + below(random, 3));
    settings.max_threads = settings.threads + below(random, 4);
    settings.requests_per_thread = 1 + below(random, 4);
    settings.max_in_flight = 1 + below(random, 16);
    settings.queue = below(random, 24);
    settings.max_streams = below(random, 4);
    settings.growth = below(random, 2);
    settings.thread_idle = below(random, 3) * MILLISECOND;
    settings.when_full = below(random, 2);
    settings.adaptive = below(random, 2);
    if (settings.threads == 0)
        settings.max_threads = settings.requests_per_thread = COUNT_AUTO;
    if (below(random, 2))
        settings.max_in_flight = settings.max_streams = COUNT_AUTO;
    return settings;
}

static struct pool_stats balanced_stats(struct pool *pool)
{
    struct pool_stats stats;
    pool_stats(pool, &stats);
    ck_assert_uint_eq(stats.submitted,
                      stats.completed + stats.rejected + stats.queue + stats.active);
    return stats;
}

static void play(uint64_t random)
{
    struct pool_settings settings = any_settings(&random);
    struct pool *pool = pool_create(settings.name);
    pool_configure(pool, &settings);
    struct submitter submitters[SUBMITTERS];
    live_submitters = SUBMITTERS;
    for (int i = 0; i < SUBMITTERS; i++) {
        submitters[i] = (struct submitter){.pool = pool, .random = random_next(&random)};
        pthread_create(&submitters[i].thread, NULL, run_submitter, &submitters[i]);
    }

    while (live_submitters > 0) {
        settings = any_settings(&random);
        pool_configure(pool, &settings);
        ck_assert_uint_le(balanced_stats(pool).threads, settings.max_threads);
        pool_maintain(pool, clock_now());
        sched_yield();
    }

    uint64_t completed = 0, rejected = 0;
    for (int i = 0; i < SUBMITTERS; i++) {
        pthread_join(submitters[i].thread, NULL);
        completed += submitters[i].completed;
        rejected += submitters[i].rejected;
    }
    const struct pool_stats stats = balanced_stats(pool);
    ck_assert_uint_eq(stats.submitted, SUBMITTERS * BATCHES * BATCH);
    ck_assert_uint_eq(stats.completed, completed);
    ck_assert_uint_eq(stats.rejected, rejected);
    ck_assert_uint_eq(stats.streams, 0);
    pool_destroy(pool);
    for (int i = 0; i < SUBMITTERS; i++) /* their journals may still name it */
        loop_destroy(submitters[i].loop);
}

START_TEST(every_job_ends_once_and_is_counted)
{
    for (uint64_t seed = 1; seed <= SEEDS; seed++)
        play(seed);
}
END_TEST

UNIT_MAIN(every_job_ends_once_and_is_counted)
