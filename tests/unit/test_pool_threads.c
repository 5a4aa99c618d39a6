/* A real pool, with jobs that run until the test ends them. */
#include "unit.h"

#include "linkd/pool/pool.h"

#include <sched.h>
#include <semaphore.h>
#include <sys/resource.h>

enum { FINISH = JOB_SIGNAL(0), STREAM = JOB_SIGNAL(1), REPORT = JOB_SIGNAL(2) };

struct task {
    struct job job;
    struct loop *loop;
    enum job_end end;
    uint64_t active_when_done;
    sem_t progress; /* posted as it starts, takes a signal, or is done */
};

static struct pool *pool;
static struct pool_settings settings = {
    .name = "test",
    .threads = 1,
    .max_threads = 1,
    .requests_per_thread = 1,
    .max_in_flight = 1000,
    .queue = 10,
    .max_streams = 10,
    .thread_idle = HOUR,
};

static struct pool_stats stats(void)
{
    struct pool_stats now;
    pool_stats(pool, &now);
    return now;
}

static void start(struct job *job, struct loop *loop)
{
    struct task *task = CONTAINER_OF(job, struct task, job);
    task->loop = loop;
    sem_post(&task->progress);
}

static void on_signal(struct job *job, unsigned bits)
{
    if (bits & FINISH) {
        job_finish(job, RESULT_SERVED);
        return;
    }
    if (bits & STREAM)
        job_become_stream(job);
    if (bits & REPORT)
        job_report(job, RESULT_SERVED);
    sem_post(&CONTAINER_OF(job, struct task, job)->progress);
}

static void done(struct job *job, enum job_end end)
{
    struct task *task = CONTAINER_OF(job, struct task, job);
    task->end = end;
    task->active_when_done = stats().active;
    sem_post(&task->progress);
}

static void submit_for(struct task *task, nanos allowed)
{
    static const struct job_ops ops = {.start = start, .signal = on_signal, .done = done};
    const nanos now = clock_now();
    *task = (struct task){
        .job = {.ops = &ops, .label = SLICE("a"), .submitted_at = now, .deadline = now + allowed}};
    sem_init(&task->progress, 0, 0);
    ck_assert_int_eq(pool_submit(pool, &task->job), ADMIT_ACCEPTED);
}

static void run(struct task *task)
{
    submit_for(task, HOUR);
    sem_wait(&task->progress);
}

static void tell(struct task *task, unsigned bits)
{
    pool_signal(&task->job, bits);
    sem_wait(&task->progress);
}

static void create(void)
{
    pool = pool_create(settings.name);
    pool_configure(pool, &settings);
}

START_TEST(a_slot_is_free_before_its_job_is_done)
{
    struct task task;
    create();
    run(&task);
    ck_assert_str_eq(loop_name(task.loop), "test-1");
    tell(&task, FINISH);
    ck_assert_uint_eq(task.active_when_done, 0);
    pool_destroy(pool);
}
END_TEST

START_TEST(a_job_that_expired_in_the_queue_never_starts)
{
    struct task holder, late;
    create();
    run(&holder);
    submit_for(&late, MILLISECOND);
    while (clock_now() <= late.job.deadline)
        sched_yield();
    tell(&holder, FINISH);
    sem_wait(&late.progress);
    ck_assert_int_eq(late.end, JOB_EXPIRED);
    ck_assert_ptr_null(late.loop);
    pool_destroy(pool);
}
END_TEST

START_TEST(a_light_load_stays_on_one_thread_and_a_heavy_one_spreads)
{
    static struct task tasks[128];
    settings.threads = settings.max_threads = 4;
    settings.requests_per_thread = 128;
    create();
    size_t on_first = 0;
    for (size_t i = 0; i < COUNT_OF(tasks); i++) {
        run(&tasks[i]);
        on_first += tasks[i].loop == tasks[0].loop;
        ck_assert(i >= 8 || on_first == i + 1);
    }
    ck_assert_uint_eq(on_first, COUNT_OF(tasks) / 4);
    for (size_t i = 0; i < COUNT_OF(tasks); i++)
        tell(&tasks[i], FINISH);
    pool_destroy(pool);
}
END_TEST

START_TEST(a_retiring_thread_keeps_its_stream_and_is_revived_first)
{
    struct task holder, stream, next;
    settings.max_threads = 2;
    create();
    run(&holder);
    run(&stream);
    tell(&stream, STREAM);

    settings.max_threads = 1;
    pool_configure(pool, &settings);
    pool_maintain(pool, clock_now());
    ck_assert_uint_eq(stats().threads, 1);
    ck_assert_uint_eq(stats().streams, 1);

    settings.max_threads = 3;
    pool_configure(pool, &settings);
    run(&next);
    ck_assert_ptr_eq(next.loop, stream.loop);
    tell(&holder, FINISH);
    tell(&stream, FINISH);
    tell(&next, FINISH);
    pool_destroy(pool);
}
END_TEST

START_TEST(a_stream_keeps_its_slot_until_there_is_room_for_it)
{
    struct task first, second;
    settings.max_streams = 1;
    create();
    run(&first);
    tell(&first, STREAM);
    run(&second);
    tell(&second, STREAM);
    ck_assert_uint_eq(stats().active, 1);
    ck_assert_uint_eq(stats().completed, 1);

    tell(&first, FINISH);
    ck_assert_uint_eq(stats().active, 0);
    ck_assert_uint_eq(stats().streams, 1);
    tell(&second, FINISH);
    ck_assert_uint_eq(stats().completed, 2);
    pool_destroy(pool);
}
END_TEST

START_TEST(a_job_queues_if_no_thread_can_be_made)
{
    struct task holder, waiter;
    settings.max_threads = 2;
    create();
    run(&holder);

    struct rlimit usual;
    getrlimit(RLIMIT_NOFILE, &usual);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, usual.rlim_max});
    submit_for(&waiter, HOUR);
    const struct pool_stats without = stats();
    setrlimit(RLIMIT_NOFILE, &usual);
    ck_assert_uint_eq(without.threads, 1);
    ck_assert_uint_eq(without.queue, 1);

    while (sem_trywait(&waiter.progress) != 0) {
        pool_maintain(pool, clock_now());
        nanosleep(&(struct timespec){.tv_nsec = 10 * MILLISECOND}, NULL);
    }
    ck_assert_str_eq(loop_name(waiter.loop), "test-2");
    tell(&holder, FINISH);
    tell(&waiter, FINISH);
    pool_destroy(pool);
}
END_TEST

START_TEST(a_slot_held_too_long_is_reported_once)
{
    struct task deaf, silent, answering;
    settings.requests_per_thread = 3;
    create();
    run(&deaf);
    run(&silent);
    run(&answering);
    tell(&answering, REPORT);
    pool_cancel(&deaf.job, RESULT_ABANDONED, 0);

    pool_maintain(pool, clock_now());
    ck_assert_uint_eq(stats().leaked, 0);
    pool_maintain(pool, clock_now() + MINUTE);
    ck_assert_uint_eq(stats().leaked, 1);
    pool_maintain(pool, clock_now() + 2 * HOUR);
    ck_assert_uint_eq(stats().leaked, 2);
    tell(&deaf, FINISH);
    tell(&silent, FINISH);
    tell(&answering, FINISH);
    pool_destroy(pool);
}
END_TEST

UNIT_MAIN(a_slot_is_free_before_its_job_is_done, a_job_that_expired_in_the_queue_never_starts,
          a_light_load_stays_on_one_thread_and_a_heavy_one_spreads,
          a_retiring_thread_keeps_its_stream_and_is_revived_first,
          a_stream_keeps_its_slot_until_there_is_room_for_it, a_job_queues_if_no_thread_can_be_made,
          a_slot_held_too_long_is_reported_once)
