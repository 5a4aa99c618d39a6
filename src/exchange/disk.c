/* `lock` guards the queue and the counts. A task is its thread's from the time that it leaves the
 * queue until its mail is posted. Threads start when they are first needed, and stay. */
#include "disk.h"

#include "linkd/base/thread.h"
#include "linkd/config/settings.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;
static struct list queue = {{&queue.ends, &queue.ends}};
static size_t threads, unfinished;

static struct disk_task *next_task(void)
{
    pthread_mutex_lock(&lock);
    while (list_is_empty(&queue))
        pthread_cond_wait(&has_work, &lock);
    struct disk_task *task = CONTAINER_OF(list_first(&queue), struct disk_task, link);
    link_remove(&task->link);
    pthread_mutex_unlock(&lock);
    return task;
}

static _Noreturn void *run_tasks(void *argument)
{
    (void)argument;
    pthread_detach(pthread_self());
    pthread_setname_np(pthread_self(), "disk");
    for (;;) {
        struct disk_task *task = next_task();
        task->run(task);
        pthread_mutex_lock(&lock);
        unfinished--;
        pthread_mutex_unlock(&lock);
        mail_post(task->loop, &task->done, 1);
    }
}

bool disk_submit(struct disk_task *task)
{
    pthread_t thread;
    pthread_mutex_lock(&lock);
    if (threads <= unfinished && threads < SPOOL_MAX_THREADS)
        threads += thread_spawn(&thread, run_tasks, NULL);
    const bool is_taken = threads > 0;
    if (is_taken) {
        unfinished++;
        list_append(&queue, &task->link);
        pthread_cond_signal(&has_work);
    }
    pthread_mutex_unlock(&lock);
    return is_taken;
}
