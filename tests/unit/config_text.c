#include "config_text.h"

#include <check.h>

static const char file[] = "/etc/l/a.conf";

struct config *config_of(const char *text)
{
    struct error error;
    struct config *config = config_parse(file, slice_of(text), SLICE(""), &error);
    ck_assert_msg(config, "%s", error.text);
    return config;
}

char *print_of(const char *text)
{
    struct config *config = config_of(text);
    char *printed = NULL;
    size_t len = 0;
    FILE *out = open_memstream(&printed, &len);
    config_print(config, out);
    fclose(out);
    config_free(config);
    return printed;
}

const char *error_of(const char *text, const char *pools)
{
    static struct error error;
    error.text[0] = '\0';
    config_free(config_parse(file, slice_of(text), slice_of(pools), &error));
    return error.text;
}

void expect_refusal(const char *text, unsigned line, const char *words)
{
    char start[64];
    snprintf(start, sizeof start, "%s:%u: ", file, line);
    const char *error = error_of(text, NULL);
    ck_assert_msg(slice_starts_with(slice_of(error), slice_of(start)) && strstr(error, words),
                  "wanted line %u and `%s`, got `%s` for:\n%.300s", line, words, error, text);
}
