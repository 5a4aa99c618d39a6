/* hiredis writes the commands and reads the replies. The socket and its TLS are linkd's own, since
 * hiredis would block on a name, and before 1.0 has no TLS. */
#include "linkd/upstream/redis.h"

#include "lookup.h"
#include "trust.h"

#include "linkd/net/socket.h"
#include "linkd/net/tls_session.h"

#include <errno.h>
#include <hiredis/hiredis.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

#define MAX_REPLY MIB

struct redis {
    struct arena arena;
    struct store_settings settings;
    struct trust *trust; /* NULL for cleartext */
    size_t failures;     /* which choose among the addresses of a name */

    struct lookup *lookup;
    struct watch watch;
    redisReader *reader; /* NULL unless there is a socket */
    redisReplyObjectFunctions *usual, bounded;
    struct tls_session *tls;
    struct chain output, records;

    /* The question that is out. Those that log in go before it. */
    struct loop *loop;
    struct timer timer;
    nanos timeout;
    size_t replies_due, bytes_read;
    redis_done *done;
    void *context;
};

struct redis *redis_create(const struct store_settings *settings, struct error *error)
{
    struct trust *trust = NULL;
    if (settings->tls && !(trust = trust_load(settings->ca_file, error)))
        return NULL;
    struct redis *redis = xcalloc(1, sizeof *redis);
    redis->trust = trust;
    redis->settings = (struct store_settings){
        .host = arena_strdup(&redis->arena, settings->host),
        .port = settings->port,
        .user = arena_strdup(&redis->arena, settings->user),
        .secret = arena_strdup(&redis->arena, settings->secret),
        .database = arena_strdup(&redis->arena, settings->database),
    };
    return redis;
}

static void hang_up(struct redis *redis)
{
    lookup_cancel(redis->lookup);
    if (redis->loop)
        timer_cancel(&redis->timer);
    if (redis->reader) {
        watch_set(&redis->watch, 0);
        close(redis->watch.fd);
        redisReaderFree(redis->reader);
    }
    if (redis->tls)
        tls_session_destroy(redis->tls);
    chain_clear(&redis->output);
    chain_clear(&redis->records);
    redis->lookup = NULL;
    redis->reader = NULL;
    redis->tls = NULL;
    redis->replies_due = 0;
}

void redis_destroy(struct redis *redis)
{
    if (!redis)
        return;
    hang_up(redis);
    trust_release(redis->trust);
    arena_free(&redis->arena);
    free(redis);
}

/* A server may well close a connection that is idle, which is then no failure. */
static void fail(struct redis *redis, const char *why)
{
    struct error error;
    error_set(&error, "%s", why);
    const bool is_asking = redis->replies_due > 0;
    hang_up(redis);
    redis->failures += is_asking;
    if (is_asking)
        redis->done(&(struct redis_result){.error = error.text}, redis->context);
}

static void on_timeout(struct timer *timer)
{
    fail(CONTAINER_OF(timer, struct redis, timer), "it did not answer in time");
}

static void finish(struct redis *redis, const redisReply *reply)
{
    bool is_valid = reply->type == REDIS_REPLY_ARRAY;
    int64_t *numbers = xcalloc(reply->elements + 1, sizeof *numbers);
    for (size_t i = 0; is_valid && i < reply->elements; i++) {
        is_valid = reply->element[i]->type == REDIS_REPLY_INTEGER;
        numbers[i] = reply->element[i]->integer;
    }
    if (is_valid) {
        redis->replies_due = 0;
        timer_cancel(&redis->timer);
        redis->done(&(struct redis_result){NULL, numbers, reply->elements}, redis->context);
    } else {
        fail(redis, "its reply was not a list of numbers");
    }
    free(numbers);
}

/* A server that lacks AUTH quotes its arguments. */
static void fail_as_told(struct redis *redis, const char *text)
{
    const bool is_about_login = redis->replies_due > 1 && redis->settings.secret;
    struct error why;
    error_set(&why, "%.*s", (int)strcspn(text, is_about_login ? "`'\"" : ""), text);
    fail(redis, why.text);
}

static void take_replies(struct redis *redis)
{
    for (bool expects_more = true; expects_more;) {
        void *object = NULL;
        if (redisReaderGetReply(redis->reader, &object) != REDIS_OK)
            fail(redis, "it does not speak Redis's protocol");
        const redisReply *reply = object;
        if (!reply)
            return;
        expects_more = reply->type != REDIS_REPLY_ERROR && redis->replies_due > 1;
        if (expects_more)
            redis->replies_due--;
        else if (reply->type == REDIS_REPLY_ERROR)
            fail_as_told(redis, reply->str);
        else if (redis->replies_due == 0)
            fail(redis, "it spoke out of turn");
        else
            finish(redis, reply);
        freeReplyObject(object);
    }
}

/* This and the next give NULL, or why the connection is of no more use. */
static const char *receive(struct redis *redis)
{
    char raw[16 * KIB], text[16 * KIB];
    const ssize_t got = recv(redis->watch.fd, raw, sizeof raw, 0);
    if (got <= 0)
        return got == 0 ? "it closed the connection" : errno == EAGAIN ? NULL : strerror(errno);
    redis->bytes_read += (size_t)got;
    if (redis->bytes_read > MAX_REPLY)
        return "its reply was too long";
    if (!redis->tls) {
        redisReaderFeed(redis->reader, raw, (size_t)got);
        return NULL;
    }

    struct slice records = {raw, (size_t)got};
    for (size_t len = 1; len > 0;) {
        if (tls_session_decrypt(redis->tls, &records, text, sizeof text, &len) == TLS_FAILED)
            return tls_session_failure(redis->tls);
        redisReaderFeed(redis->reader, text, len);
    }
    return NULL;
}

static const char *transmit(struct redis *redis)
{
    if (redis->tls && tls_session_is_established(redis->tls) &&
        !tls_session_encrypt(redis->tls, &redis->output))
        return tls_session_failure(redis->tls);
    struct chain *bytes = redis->tls ? &redis->records : &redis->output;
    size_t sent = 0;
    if (!socket_send(redis->watch.fd, bytes, &sent))
        return strerror(errno);
    watch_set(&redis->watch, bytes->len ? EV_READ | EV_WRITE : EV_READ);
    return NULL;
}

static void on_ready(struct watch *watch, short events)
{
    struct redis *redis = CONTAINER_OF(watch, struct redis, watch);
    const char *why = events & EV_READ ? receive(redis) : NULL;
    if (why || (why = transmit(redis)))
        fail(redis, why);
    else
        take_replies(redis);
}

#if HIREDIS_MAJOR < 1
typedef int list_length;
#else
typedef size_t list_length;
#endif

/* hiredis makes room for as many items as a list claims to have, and visits each to free it. */
static void *create_list(const redisReadTask *task, list_length length)
{
    const struct redis *redis = task->privdata;
    const bool could_fit = !task->parent && (size_t)length <= MAX_REPLY / strlen(":0\r\n");
    return could_fit ? redis->usual->createArray(task, length) : NULL;
}

static void create_reader(struct redis *redis)
{
    redis->reader = redisReaderCreate();
    ASSERT(redis->reader);
    redis->usual = redis->reader->fn;
    redis->bounded = *redis->usual;
    redis->bounded.createArray = create_list;
    redis->reader->fn = &redis->bounded;
    redis->reader->privdata = redis;
}

static void open_socket(struct redis *redis, const struct address *address)
{
    const int fd = socket_connect(address);
    if (fd < 0) {
        fail(redis, strerror(errno));
        return;
    }
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    watch_init(&redis->watch, redis->loop, fd, "talking to Redis", on_ready);
    create_reader(redis);

    if (redis->trust) {
        SSL *ssl = trust_connect(redis->trust, redis->settings.host, NULL);
        redis->tls = tls_session_create(ssl, &redis->records);
        tls_session_connect(redis->tls);
    }
    timer_set(&redis->timer, loop_now() + redis->timeout);
    watch_set(&redis->watch, EV_WRITE);
}

static void on_addresses(const struct lookup_result *result, void *context)
{
    struct redis *redis = context;
    redis->lookup = NULL;
    const struct findings *found = &result->findings;
    if (found->count == 0) {
        fail(redis, result->error.text);
        return;
    }
    struct address address;
    address_from_ip(&found->items[redis->failures % found->count].at.ip, redis->settings.port,
                    &address);
    open_socket(redis, &address);
}

static void add_command(struct redis *redis, const struct slice *words, size_t count)
{
    const char **texts = xcalloc(count, sizeof *texts);
    size_t *lengths = xcalloc(count, sizeof *lengths);
    for (size_t i = 0; i < count; i++) {
        texts[i] = words[i].at;
        lengths[i] = words[i].len;
    }
    char *command;
    const long long len = redisFormatCommandArgv(&command, (int)count, texts, lengths);
    ASSERT(len > 0);
    chain_append(&redis->output, (struct slice){command, (size_t)len});
    redisFreeCommand(command);
    free(texts);
    free(lengths);
    redis->replies_due++;
}

static void log_in(struct redis *redis)
{
    const struct store_settings *settings = &redis->settings;
    const struct slice user = settings->user ? slice_of(settings->user) : SLICE("default");
    if (settings->secret)
        add_command(redis, (struct slice[]){SLICE("AUTH"), user, slice_of(settings->secret)}, 3);
    if (settings->database)
        add_command(redis, (struct slice[]){SLICE("SELECT"), slice_of(settings->database)}, 2);
}

void redis_ask(struct redis *redis, struct loop *control, const struct slice *words, size_t count,
               nanos timeout, redis_done *done, void *context)
{
    ASSERT(redis->replies_due == 0);
    redis->loop = control;
    redis->timeout = timeout;
    redis->done = done;
    redis->context = context;
    redis->bytes_read = 0;
    timer_init(&redis->timer, control, "giving up on Redis", on_timeout);

    if (redis->reader) {
        timer_set(&redis->timer, loop_now() + timeout);
        watch_set(&redis->watch, EV_READ | EV_WRITE);
    } else {
        log_in(redis);
        redis->lookup = lookup_addresses(control, redis->settings.host, redis->settings.port,
                                         on_addresses, redis);
    }
    add_command(redis, words, count);
}
