/* `lock` guards the queue, the count of threads, and each lookup's `is_running` and `is_cancelled`.
 * A running lookup is its thread's, which frees it if it was cancelled meanwhile. */
#include "lookup.h"

#include "linkd/base/thread.h"
#include "linkd/http/escapes.h"

#include <netdb.h>
#include <pthread.h>
#include <stdlib.h>

#define MAX_THREADS 32
#define MAX_NAME 254

struct lookup {
    struct link link;
    struct mail mail;
    struct loop *loop;
    lookup_work *work;
    struct slice input;
    lookup_done *done;
    void *context;
    bool is_running, is_cancelled;
    struct lookup_result result;
    char text[]; /* of `input` */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list queue = {{&queue.ends, &queue.ends}};
static unsigned thread_count;

static void lookup_free(struct lookup *lookup)
{
    findings_free(&lookup->result.findings);
    free(lookup);
}

/* Results */

void lookup_fail(struct lookup_result *result, const char *why)
{
    result->outcome = LOOKUP_FAILED;
    error_set(&result->error, "%s", why);
}

static void note_fault(struct lookup_result *result, enum lookup_outcome outcome, const char *name,
                       const char *why)
{
    if (outcome <= result->outcome)
        return;
    result->outcome = outcome;
    error_set(&result->error, "%.255s%s%s", name ? name : "", name ? ": " : "", why);
}

void lookup_leave_out(struct lookup_result *result, const char *why)
{
    note_fault(result, LOOKUP_LACKS_SOME, NULL, why);
}

/* A name goes into URLs and the Host header, and may have come from anyone who can register one. */
static bool is_fit(const struct finding *finding)
{
    const struct slice name = slice_of(finding->name);
    for (size_t i = 0; i < name.len; i++)
        if (!char_is_unreserved(name.at[i]))
            return false;
    return finding->at.port != 0 && name.len <= MAX_NAME;
}

void lookup_add(struct lookup_result *result, struct finding finding)
{
    if (!is_fit(&finding))
        lookup_leave_out(result, "a server has no port, or an invalid name");
    else if (!findings_add(&result->findings, finding, &result->error))
        result->outcome = LOOKUP_FAILED;
}

/* Returns what getaddrinfo() does. */
static int add_addresses(struct lookup_result *result, struct finding finding)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    struct addrinfo *found;
    const int failed = getaddrinfo(finding.name, NULL, &hints, &found);
    if (failed)
        return failed;
    for (const struct addrinfo *info = found; info; info = info->ai_next) {
        struct address address = {.len = info->ai_addrlen};
        memcpy(&address.storage, info->ai_addr, info->ai_addrlen);
        if (address_ip(&address, &finding.at.ip))
            lookup_add(result, finding);
    }
    freeaddrinfo(found);
    return 0;
}

/* Once the resolver has failed, each further name would only wait for it to fail again. */
void lookup_host(struct lookup_result *result, struct finding finding)
{
    const int failed = result->outcome < LOOKUP_UNSURE ? add_addresses(result, finding) : 0;
    const bool may_pass = failed == EAI_AGAIN || failed == EAI_SYSTEM || failed == EAI_MEMORY;
    if (failed)
        note_fault(result, may_pass ? LOOKUP_UNSURE : LOOKUP_LACKS_SOME, finding.name,
                   gai_strerror(failed));
}

/* A list that may lack good servers is better than none, but worse than the last. */
bool lookup_report(const struct lookup_result *result, struct discovery *discovery)
{
    const bool has_some = result->findings.count > 0;
    const bool is_good =
        result->outcome == LOOKUP_WHOLE || (result->outcome == LOOKUP_LACKS_SOME && has_some);
    if (is_good || (result->outcome == LOOKUP_UNSURE && has_some && !discovery->has_found))
        discovery_report(discovery, &result->findings);
    if (!is_good)
        discovery_fail(discovery, result->error.text);
    else if (result->outcome == LOOKUP_WHOLE)
        discovery_is_well(discovery);
    else
        discovery_is_in_trouble(discovery, result->error.text);
    return is_good;
}

/* Threads */

static void *work_off_queue(void *argument)
{
    (void)argument;
    pthread_setname_np(pthread_self(), "lookup");
    pthread_mutex_lock(&lock);
    while (!list_is_empty(&queue)) {
        struct lookup *lookup = CONTAINER_OF(list_first(&queue), struct lookup, link);
        link_remove(&lookup->link);
        lookup->is_running = true;
        pthread_mutex_unlock(&lock);
        lookup->work(lookup->input, &lookup->result);
        pthread_mutex_lock(&lock);
        lookup->is_running = false;
        if (lookup->is_cancelled)
            lookup_free(lookup);
        else
            mail_post(lookup->loop, &lookup->mail, 1);
    }
    thread_count--;
    pthread_mutex_unlock(&lock);
    return NULL;
}

static bool spawn_thread(void)
{
    pthread_t thread;
    const bool started = thread_spawn(&thread, work_off_queue, NULL);
    if (started)
        pthread_detach(thread);
    return started;
}

static void on_result(struct mail *mail, unsigned bits)
{
    (void)bits;
    struct lookup *lookup = CONTAINER_OF(mail, struct lookup, mail);
    /* Its thread posts under the lock. Once that is free, it has let go of the loop too. */
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
    lookup->done(&lookup->result, lookup->context);
    lookup_free(lookup);
}

struct lookup *lookup_start(struct loop *loop, lookup_work *work, struct slice input,
                            lookup_done *done, void *context)
{
    struct lookup *lookup = xcalloc(1, sizeof *lookup + input.len + 1);
    lookup->mail = (struct mail){.name = "the result of a lookup", .deliver = on_result};
    lookup->loop = loop;
    lookup->work = work;
    lookup->input = (struct slice){memcpy(lookup->text, input.at, input.len), input.len};
    lookup->result.lifetime = NEVER;
    lookup->done = done;
    lookup->context = context;

    pthread_mutex_lock(&lock);
    if (thread_count < MAX_THREADS && spawn_thread())
        thread_count++;
    if (thread_count > 0) {
        list_append(&queue, &lookup->link);
    } else {
        lookup_fail(&lookup->result, "no thread could be started");
        mail_post(loop, &lookup->mail, 1);
    }
    pthread_mutex_unlock(&lock);
    return lookup;
}

static void find_addresses(struct slice port_and_name, struct lookup_result *result)
{
    struct finding finding = {.weight = 1, .name = port_and_name.at + sizeof finding.at.port};
    memcpy(&finding.at.port, port_and_name.at, sizeof finding.at.port);
    const int failed = add_addresses(result, finding);
    if (failed)
        lookup_fail(result, gai_strerror(failed));
}

struct lookup *lookup_addresses(struct loop *loop, const char *name, uint16_t port,
                                lookup_done *done, void *context)
{
    struct arena arena = {0};
    const struct slice input =
        ARENA_JOIN(&arena, {(const char *)&port, sizeof port}, slice_of(name));
    struct lookup *lookup = lookup_start(loop, find_addresses, input, done, context);
    arena_free(&arena);
    return lookup;
}

void lookup_cancel(struct lookup *lookup)
{
    if (!lookup)
        return;
    pthread_mutex_lock(&lock);
    lookup->is_cancelled = true;
    if (!lookup->is_running) {
        link_remove(&lookup->link);
        mail_withdraw(lookup->loop, &lookup->mail);
        lookup_free(lookup);
    }
    pthread_mutex_unlock(&lock);
}
