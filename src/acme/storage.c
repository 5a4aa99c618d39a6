#include "storage.h"

#include "linkd/base/clock.h"
#include "linkd/base/draft.h"
#include "linkd/base/json.h"
#include "linkd/config/config.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LAYOUT_VERSION = 1 };

const char *const challenge_names[] = {"", "http-01", "tls-alpn-01"};

const char *storage_folder(const struct acme_settings *settings, struct arena *arena)
{
    static const struct {
        const char *variable, *below;
    } homes[] = {
        {"STATE_DIRECTORY", ""}, {"XDG_STATE_HOME", "/linkd"}, {"HOME", "/.local/state/linkd"}};
    if (settings->storage)
        return arena_strdup(arena, settings->storage);
    for (size_t i = 0; i < COUNT_OF(homes); i++) {
        const char *home = getenv(homes[i].variable); /* systemd's may be a list */
        if (home && home[0] == '/' && home[1])
            return arena_printf(arena, "%.*s%s/acme", (int)strcspn(home, ":"), home, homes[i].below)
                .at;
    }
    return "/var/lib/linkd/acme";
}

static bool check_version_file(const char *path, struct arena *arena, struct error *error)
{
    struct slice text;
    uint64_t version;
    if (access(path, F_OK) != 0)
        return true;
    if (!config_read(path, arena, &text, error))
        return false;
    if (!slice_to_u64(slice_trim(slice_upto(text, strcspn(text.at, "\r\n"))), &version) || !version)
        return error_set(error, "%s holds no number, so this is not a state folder of linkd's",
                         path);
    return version <= LAYOUT_VERSION ||
           error_set(
               error,
               "%s says that a newer linkd has laid this folder out, as version %llu, and this "
               "one knows only version %d; run the newer linkd, or name another folder",
               path, (unsigned long long)version, LAYOUT_VERSION);
}

bool storage_check_version(const char *folder, struct error *error)
{
    struct arena arena = {0};
    const bool is_known =
        check_version_file(arena_printf(&arena, "%s/version", folder).at, &arena, error);
    arena_free(&arena);
    return is_known;
}

bool storage_claim(const char *folder, struct error *error)
{
    struct arena arena = {0};
    const char *path = arena_printf(&arena, "%s/version", folder).at;
    const bool is_ours =
        access(path, F_OK) == 0
            ? check_version_file(path, &arena, error)
            : storage_write(path, arena_printf(&arena, "%d\n", LAYOUT_VERSION), error);
    arena_free(&arena);
    return is_ours;
}

static bool make_folders(char *path)
{
    if (mkdir(path, 0700) == 0 || errno == EEXIST)
        return true;
    char *slash = strrchr(path, '/');
    if (errno != ENOENT || !slash || slash == path)
        return false;
    *slash = '\0';
    const bool has_parent = make_folders(path);
    *slash = '/';
    return has_parent && (mkdir(path, 0700) == 0 || errno == EEXIST);
}

bool storage_make_folder(const char *folder, struct error *error)
{
    char *path = xstrdup(folder);
    const bool is_ready = (make_folders(path) && access(path, W_OK | X_OK) == 0) ||
                          error_set(error, "cannot write to the folder %s: %m", folder);
    free(path);
    return is_ready;
}

int storage_lock(const char *path, bool waits, struct error *error)
{
    const int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd >= 0 && flock(fd, waits ? LOCK_EX : LOCK_EX | LOCK_NB) == 0)
        return fd;
    const bool is_busy = errno == EWOULDBLOCK;
    error_set(error, "cannot lock %s: %m", path);
    if (fd >= 0)
        close(fd);
    return is_busy ? LOCK_BUSY : LOCK_FAILED;
}

void storage_unlock(int *lock)
{
    if (*lock >= 0)
        close(*lock);
    *lock = LOCK_FAILED;
}

bool storage_write(const char *path, struct slice text, struct error *error)
{
    return draft_write(path, text, 0600, error) && draft_commit(path, error);
}

void record_clear(struct record *record)
{
    free(record->order);
    free(record->error);
    *record = (struct record){.challenge = record->challenge};
}

/* One that is further off than any wait was written by a wrong clock, and would stop renewals. */
static double retry_time_in(const json_t *root)
{
    const double time = json_number_value(json_object_get(root, "retry_at"));
    return time <= in_seconds(clock_wall() + HOUR) + LONGEST_RETRY_AFTER ? time : 0;
}

void record_read(struct record *record, const char *path, const char *id)
{
    json_t *root = json_load_file(path, 0, NULL);
    record_clear(record);
    record->challenge = CHALLENGE_UNTRIED;
    for (enum challenge each = CHALLENGE_HTTP; each <= CHALLENGE_ALPN; each++)
        if (text_equal(json_text(root, "challenge"), challenge_names[each]))
            record->challenge = each;
    if (text_equal(json_text(root, "certificate"), id)) {
        record->attempts = (unsigned)json_integer_value(json_object_get(root, "attempts"));
        record->outages = (unsigned)json_integer_value(json_object_get(root, "outages"));
        record->retry_at = retry_time_in(root);
        text_replace(&record->order, json_text(root, "order"));
        text_replace(&record->error, json_text(root, "error"));
    }
    json_decref(root);
}

/* Text that is missing, or is not UTF-8, is null. */
bool record_write(const struct record *record, const char *path, const char *id,
                  struct error *error)
{
    json_t *root =
        json_pack("{s:o?, s:I, s:I, s:f, s:s, s:o?, s:o?}", "certificate", json_string(id),
                  "attempts", (json_int_t)record->attempts, "outages", (json_int_t)record->outages,
                  "retry_at", record->retry_at, "challenge", challenge_names[record->challenge],
                  "order", json_string(record->order), "error", json_string(record->error));
    char *text = json_dumps(root, JSON_INDENT(2));
    ASSERT(text);
    const bool is_written = storage_write(path, slice_of(text), error);
    free(text);
    json_decref(root);
    return is_written;
}
