/* The challenges under way. Each is a file, named after its host, that holds the key authorization.
 * The authority may ask any replica, and a loop can't read files, so each copies them to memory. */
#include "internal.h"
#include "x509.h"

#include "linkd/config/config.h"

#include <dirent.h>
#include <stdlib.h>
#include <unistd.h>

#define POLL_INTERVAL (500 * MILLISECOND)

_Static_assert(CHALLENGE_SPREAD > 2 * POLL_INTERVAL, "a replica's poll may be late");

static const char *path_of(const struct acme *acme, const char *name, struct arena *arena)
{
    return arena_printf(arena, "%s/challenges/%s", acme->account->folder, name).at;
}

/* Empty for none. */
static void answer_with(struct host *host, struct slice key_authorization)
{
    const struct managed_host before = host->served;
    if (slice_equal(key_authorization, slice_of(before.key_authorization)))
        return;
    struct managed_host next = {.certificate = before.certificate};
    if (key_authorization.len > 0) {
        next.key_authorization = xstrdup(key_authorization.at);
        next.alpn_certificate = x509_make_alpn_certificate(host->name, key_authorization);
    }
    managed_update(&host->served, next);
    free((void *)before.key_authorization);
    x509_destroy(before.alpn_certificate);
}

static struct table list_folder(const char *path, struct arena *arena)
{
    struct table names = {0};
    DIR *folder = opendir(path);
    if (!folder)
        return names;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (entry->d_name[0] != '.')
            table_put(&names, arena_copy(arena, slice_of(entry->d_name)), arena);
    closedir(folder);
    return names;
}

void challenges_poll(struct timer *timer)
{
    struct acme *acme = CONTAINER_OF(timer, struct acme, challenge_poll);
    timer_set(timer, clock_now() + POLL_INTERVAL);
    struct arena arena = {0};
    struct table listed = list_folder(path_of(acme, "", &arena), &arena);
    LIST_FOR_EACH (link, &acme->hosts) {
        struct host *host = CONTAINER_OF(link, struct host, link);
        struct slice text = SLICE("");
        struct error ignored;
        if (host->is_wanted && table_get(&listed, slice_of(host->name)))
            config_read(path_of(acme, host->name, &arena), &arena, &text, &ignored);
        if (!host->order)
            answer_with(host, text);
    }
    table_free(&listed);
    arena_free(&arena);
}

bool challenge_publish(struct host *host, struct slice key_authorization, struct error *error)
{
    struct arena arena = {0};
    answer_with(host, key_authorization);
    const bool is_written =
        storage_make_folder(path_of(host->acme, "", &arena), error) &&
        storage_write(path_of(host->acme, host->name, &arena), key_authorization, error);
    arena_free(&arena);
    return is_written;
}

void challenge_withdraw(struct host *host)
{
    struct arena arena = {0};
    unlink(path_of(host->acme, host->name, &arena));
    arena_free(&arena);
    challenge_forget(host);
}

void challenge_forget(struct host *host)
{
    answer_with(host, SLICE(""));
}
