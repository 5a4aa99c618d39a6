/* Any text is refused with a message that names its source, or gives settings that print as a file
 * which reads back to the same print. After a form feed comes a document for `pools_from`. */
#include "linkd/config/config.h"

#include <stdlib.h>

static char *printed(const struct config *config)
{
    char *text = NULL;
    size_t len = 0;
    FILE *out = open_memstream(&text, &len);
    config_print(config, out);
    fclose(out);
    return text;
}

static void check_change(const char *key, const char *was, const char *is, void *context)
{
    (void)context;
    ASSERT(*key && (was || is));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct slice input = {(const char *)data, size};
    const struct slice text = slice_upto(input, slice_find(input, '\f'));
    struct error error = {""};
    struct config *config =
        config_parse("/f/a.conf", text, slice_from(input, text.len + 1), &error);
    if (!config) {
        ASSERT(slice_starts_with(slice_of(error.text), SLICE("/f/a.conf:")) ||
               slice_starts_with(slice_of(error.text), SLICE("pools_from:")));
        return 0;
    }

    char *first = printed(config);
    struct config *again = config_parse("/f/b.conf", slice_of(first), SLICE(""), &error);
    if (!again)
        panic(__FILE__, __LINE__, error.text);
    char *second = printed(again);
    ASSERT(strcmp(first, second) == 0);
    ASSERT(config_diff(config, config, check_change, NULL) == 0);
    ASSERT(config_diff(config, again, check_change, NULL) == 0 || strstr(first, "REDACTED"));

    free(first);
    free(second);
    config_free(config);
    config_free(again);
    return 0;
}
