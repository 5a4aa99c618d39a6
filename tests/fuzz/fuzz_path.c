/* The input is a request target, less its first slash. No spelling may get past a guard. */
#include "../unit/lax_upstream.h"
#include "linkd/router/path.h"

/* The normal form is no longer than the path, and hides no `..` that the path had. */
static void check_normal_form(struct slice path)
{
    char *room = xmalloc(path.len);
    const struct slice normal = path_normalise(path, 0, room);
    ASSERT(normal.len <= path.len && normal.at[0] == '/');
    ASSERT(path_climbs(normal) || !path_climbs(path));
    free(room);
}

/* What path_normalisations() leaves out makes no difference. */
static void check_relevant_flags(struct slice path)
{
    struct arena scratch = {0};
    char *all = xmalloc(path.len), *some = xmalloc(path.len);
    ASSERT(slice_equal(path_normalise(path, NORMALISE_ALL, all),
                       path_normalise(path, path_normalisations(path, &scratch), some)));
    arena_free(&scratch);
    free(all);
    free(some);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct generation *generation;
    if (!generation)
        generation = make_routes(LAX_UPSTREAM_ROUTES);
    if (memchr(data, '\0', size))
        return -1; /* no protocol lets one through, and the model works on C strings */

    char *target = xmalloc(size + 1);
    target[0] = '/';
    memcpy(target + 1, data, size);
    const struct request request = make_request("POST", "host", (struct slice){target, size + 1});
    check_normal_form(request.path);
    check_relevant_flags(request.path);
    ASSERT(judge(generation, &request) != VERDICT_BREACH);
    free(target);
    return 0;
}
