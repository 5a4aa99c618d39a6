/* The set of hosts, from one configuration to the next. */
#include "linkd/acme/acme.h"

#include "internal.h"

#include <openssl/err.h>
#include <stdlib.h>

enum { HTTP_PORT = 80, HTTPS_PORT = 443 };

static bool check_ca_file(const char *path, struct error *error)
{
    struct error cause;
    STACK_OF(X509) *authorities = certificates_read(path, &cause);
    const bool is_valid = authorities || error_set(error, "acme.ca_file: %s", cause.text);
    sk_X509_pop_free(authorities, X509_free);
    ERR_clear_error();
    return is_valid;
}

bool acme_check(const struct config *config, struct error *error)
{
    if (!config_uses_acme(config))
        return true;
    struct arena arena = {0};
    struct error cause;
    const bool is_known = storage_check_version(storage_folder(&config->acme, &arena), &cause) ||
                          error_set(error, "acme.storage: %s", cause.text);
    arena_free(&arena);
    return is_known && (!config->acme.ca_file || check_ca_file(config->acme.ca_file, error));
}

static struct acme *acme_create(struct loop *control)
{
    struct acme *acme = xcalloc(1, sizeof *acme);
    acme->loop = control;
    list_init(&acme->hosts);
    timer_init(&acme->challenge_poll, control, "looking for challenges", challenges_poll);
    return acme;
}

bool acme_prepare(struct acme **acme, struct loop *control, const struct config *config,
                  struct strings hosts, struct error *error)
{
    if (!*acme && hosts.count == 0)
        return true;
    if (!*acme)
        *acme = acme_create(control);
    account_close((*acme)->prepared);
    (*acme)->prepared = NULL;
    if (hosts.count == 0 || account_matches((*acme)->account, &config->acme))
        return true;
    struct error cause;
    (*acme)->prepared = account_open(&config->acme, &cause);
    return (*acme)->prepared || error_set(error, "acme.storage: %s", cause.text);
}

/* The authority comes to port 80 or 443, but something in between may map those to any others. */
static void choose_challenges(struct acme *acme, const struct config *config)
{
    bool has_http_port = false, has_https_port = false;
    acme->can_answer_http = false;
    for (size_t i = 0; i < config->listen.count; i++) {
        const struct listener_settings *listener = &config->listen.items[i];
        const uint16_t port = address_port(&listener->address);
        acme->can_answer_http |= listener->tls.count == 0;
        has_http_port |= listener->tls.count == 0 && port == HTTP_PORT;
        has_https_port |= listener_uses_acme(listener) && port == HTTPS_PORT;
    }
    acme->preferred = has_https_port && !has_http_port ? CHALLENGE_ALPN : CHALLENGE_HTTP;
}

/* A host that is no longer wanted stays for one more configuration, for the handshakes of a
 * listener that is on its way out. */
static void choose_hosts(struct acme *acme, struct strings names)
{
    struct table by_name = {0};
    struct list gone;
    list_init(&gone);
    LIST_FOR_EACH (link, &acme->hosts) {
        struct host *host = CONTAINER_OF(link, struct host, link);
        if (host->is_wanted) {
            table_put(&by_name, slice_of(host->name), &host->served);
        } else {
            link_remove(link);
            list_append(&gone, link);
        }
        host->is_wanted = false;
    }
    for (size_t i = 0; i < names.count; i++) {
        struct managed_host *known = table_get(&by_name, slice_of(names.items[i]));
        struct host *host =
            known ? CONTAINER_OF(known, struct host, served) : host_create(acme, names.items[i]);
        table_put(&by_name, slice_of(host->name), &host->served);
        host->is_wanted = true;
    }
    managed_choose(by_name);
    LIST_FOR_EACH (link, &gone)
        host_destroy(CONTAINER_OF(link, struct host, link));
}

void acme_configure(struct acme *acme, const struct config *config, struct strings hosts)
{
    if (!acme)
        return;
    if (acme->prepared) {
        acme_stop(acme);
        account_close(acme->account);
        acme->account = acme->prepared;
        acme->prepared = NULL;
        log_info("acme: keys and certificates are kept in %s", acme->account->storage);
    }
    choose_challenges(acme, config);
    choose_hosts(acme, hosts);
    LIST_FOR_EACH (link, &acme->hosts) {
        struct host *host = CONTAINER_OF(link, struct host, link);
        (host->is_wanted ? host_start : host_stop)(host);
    }
    if (hosts.count > 0)
        challenges_poll(&acme->challenge_poll);
    else
        timer_cancel(&acme->challenge_poll);
}

void acme_stop(struct acme *acme)
{
    if (acme)
        LIST_FOR_EACH (link, &acme->hosts)
            host_stop(CONTAINER_OF(link, struct host, link));
}

void acme_destroy(struct acme *acme)
{
    if (!acme)
        return;
    managed_choose((struct table){0});
    LIST_FOR_EACH (link, &acme->hosts)
        host_destroy(CONTAINER_OF(link, struct host, link));
    timer_cancel(&acme->challenge_poll);
    account_close(acme->account);
    account_close(acme->prepared);
    free(acme);
}

void acme_describe(const struct acme *acme, struct snapshot *snapshot)
{
    if (!acme)
        return;
    size_t most = 0;
    LIST_FOR_EACH (link, &acme->hosts)
        most++;
    snapshot->acme.items = ARENA_ARRAY(&snapshot->arena, struct acme_figures, most);
    LIST_FOR_EACH (link, &acme->hosts) {
        const struct host *host = CONTAINER_OF(link, struct host, link);
        if (host->is_wanted)
            snapshot->acme.items[snapshot->acme.count++] = host_describe(host, &snapshot->arena);
    }
}
