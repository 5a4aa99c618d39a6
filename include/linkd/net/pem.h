/* PEM files, as people save them. */
#pragma once

#include "linkd/base/slice.h"

#include <openssl/bio.h>

struct pem {
    struct slice text; /* without the indents and lone CRs that would hide a block from OpenSSL */
    BIO *input;        /* reads `text` */
};

/* Never on a loop or a worker. */
bool pem_open(struct pem *pem, const char *path, struct error *error);
void pem_close(struct pem *pem);

/* If OpenSSL could not read it, the likely cause, to end a message with. Or else "". */
const char *pem_advice(const struct pem *pem);
