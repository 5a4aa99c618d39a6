#include "generated.h"

#include "unit.h"

#include "linkd/config/config.h"

void check_generated(const struct generated_part *part, void (*write)(FILE *out))
{
    struct arena arena = {0};
    struct slice page;
    struct error error;
    ck_assert_msg(config_read(part->file, &arena, &page, &error), "%s", error.text);
    const char *begin = strstr(page.at, part->begin), *end = strstr(page.at, part->end);
    ck_assert_msg(begin && end > begin, "%s lacks its markers", part->file);

    char *wanted = NULL;
    size_t len = 0;
    FILE *out = open_memstream(&wanted, &len);
    fprintf(out, "%.*s%s", (int)(begin - page.at), page.at, part->begin);
    write(out);
    fputs(end, out);
    fclose(out);

    if (getenv("UPDATE_DOCS")) {
        out = fopen(part->file, "w");
        ck_assert(out && fputs(wanted, out) >= 0 && fclose(out) == 0);
    } else {
        ck_assert_msg(strcmp(wanted, page.at) == 0,
                      "%s is out of date: run this test again with UPDATE_DOCS=1", part->file);
    }
    free(wanted);
    arena_free(&arena);
}
