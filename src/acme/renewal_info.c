/* Asks the authority when a certificate should be renewed (RFC 9773). It says "now" ahead of a
 * revocation. */
#include "internal.h"

#include "linkd/base/json.h"

#include <stdlib.h>
#include <time.h>

/* In seconds. */
#define USUAL_INTERVAL (6 * 3600.0)
#define INTERVAL_AFTER_FAILURE 3600.0
#define SHORTEST_INTERVAL 60.0
#define LONGEST_INTERVAL (24 * 3600.0)

struct renewal_info {
    struct acme_client client;
    struct host *host;
};

/* RFC 3339, without its fractions of a second. 0 if it is not valid. */
static double parse_time(const char *text)
{
    struct tm parts = {0}, zone = {0};
    const char *rest = text ? strptime(text, "%Y-%m-%dT%H:%M:%S", &parts) : NULL;
    if (!rest)
        return 0;
    rest += strspn(rest, ".0123456789");
    const int sign = *rest == '+' ? 1 : *rest == '-' ? -1 : 0;
    if (sign ? !strptime(rest + 1, "%H:%M", &zone) : *rest != 'Z')
        return 0;
    return (double)timegm(&parts) - sign * (zone.tm_hour * 3600.0 + zone.tm_min * 60.0);
}

static void on_window(struct acme_client *client, const struct reply *reply)
{
    struct host *host = CONTAINER_OF(client, struct renewal_info, client)->host;
    const json_t *window = json_object_get(reply->json, "suggestedWindow");
    const double start = parse_time(json_text(window, "start"));
    const double end = parse_time(json_text(window, "end"));
    const double asked = reply->retry_after > 0 ? reply->retry_after : USUAL_INTERVAL;
    if (reply->error || start <= 0 || end < start)
        host_set_renewal_window(host, 0, 0, MAX(reply->retry_after, INTERVAL_AFTER_FAILURE));
    else
        host_set_renewal_window(host, start, end,
                                MIN(MAX(asked, SHORTEST_INTERVAL), LONGEST_INTERVAL));
}

static void on_directory(struct acme_client *client, const struct reply *reply)
{
    struct host *host = CONTAINER_OF(client, struct renewal_info, client)->host;
    const char *base = json_text(client->directory, "renewalInfo");
    if (reply->error || !base) {
        host_set_renewal_window(host, 0, 0,
                                reply->error ? INTERVAL_AFTER_FAILURE : LONGEST_INTERVAL);
        return;
    }
    struct arena arena = {0};
    const char *slash = *base && base[strlen(base) - 1] == '/' ? "" : "/";
    client_get(client, arena_printf(&arena, "%s%s%s", base, slash, host->id).at, on_window);
    arena_free(&arena);
}

struct renewal_info *renewal_info_start(struct host *host)
{
    struct renewal_info *renewal_info = xmalloc(sizeof *renewal_info);
    renewal_info->host = host;
    client_open(&renewal_info->client, host->acme->loop, host->acme->account, on_directory);
    return renewal_info;
}

void renewal_info_free(struct renewal_info *renewal_info)
{
    client_close(&renewal_info->client);
    free(renewal_info);
}
