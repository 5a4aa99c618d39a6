#include "linkd/net/pem.h"

#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>

#define PEM_MAX_BYTES (16 * MIB)

static size_t tidy_lines(char *text, size_t len)
{
    size_t kept = 0;
    for (size_t i = 0; i < len; i++) {
        const bool is_lone_cr = text[i] == '\r' && (i + 1 == len || text[i + 1] != '\n');
        if ((text[i] != ' ' && text[i] != '\t') || (kept && text[kept - 1] != '\n'))
            text[kept++] = is_lone_cr ? '\n' : text[i];
    }
    OPENSSL_cleanse(text + kept, len - kept);
    return kept;
}

bool pem_open(struct pem *pem, const char *path, struct error *error)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return error_set(error, "cannot read %s: %m", path);
    char *text = xmalloc(PEM_MAX_BYTES + 1);
    const size_t len = fread(text, 1, PEM_MAX_BYTES + 1, file);
    const bool is_whole = feof(file);
    if (ferror(file))
        error_set(error, "cannot read %s: %m", path);
    else if (!is_whole)
        error_set(error, "%s is too large: the limit is %zu MiB", path, PEM_MAX_BYTES / MIB);
    fclose(file);
    if (!is_whole) {
        free(text);
        return false;
    }
    pem->text = (struct slice){text, tidy_lines(text, len)};
    pem->input = BIO_new_mem_buf(text, (int)pem->text.len);
    ASSERT(pem->input);
    return true;
}

void pem_close(struct pem *pem)
{
    BIO_free(pem->input);
    OPENSSL_cleanse((char *)pem->text.at, pem->text.len);
    free((char *)pem->text.at);
}

const char *pem_advice(const struct pem *pem)
{
    if (slice_has(pem->text, '\0'))
        return "; it is binary or UTF-16, so convert it with `openssl` or save it as UTF-8";
    for (struct slice rest = pem->text, line; slice_next(&rest, '\n', &line);)
        if (slice_contains(line, SLICE("-----BEGIN ")) && slice_contains(line, SLICE("-----END ")))
            return "; a line break is missing, as BEGIN and END each need a line of their own";
    return "";
}
