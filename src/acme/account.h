/* linkd's account at one authority. */
#pragma once

#include "encoding.h"

#include "linkd/config/settings.h"

struct account {
    struct arena arena;
    const char *directory, *ca_file, *email;
    const char *binding_id, *binding_secret;
    const char *storage, *folder; /* all of the state, and this authority's part of it */
    cjose_jwk_t *key;
    struct slice thumbprint;
    char *url; /* NULL until the authority has told it */
};

/* Makes its folder and its key, unless they are there. It sends nothing. */
struct account *account_open(const struct acme_settings *settings, struct error *error);
void account_close(struct account *account);
bool account_matches(const struct account *account, const struct acme_settings *settings);

/* Checks the folder's version, and puts back whatever has gone from it since it was opened. */
bool account_prepare_storage(const struct account *account, struct error *error);

/* The payload that creates it, when posted to `url`. */
json_t *account_application(const struct account *account, const char *url);

/* The value of `contact`. */
json_t *account_contact(const struct account *account);
