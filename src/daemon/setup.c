#include "setup.h"

#include "linkd/acme/acme.h"
#include "linkd/exchange/spool.h"

#include <stdlib.h>

static struct strings list_managed_hosts(const struct listeners *listeners)
{
    struct strings all = {0};
    for (size_t i = 0; i < listeners->count; i++) {
        const struct strings some = tls_context_managed_hosts(listeners->items[i].plan.tls);
        if (some.count == 0)
            continue;
        all.items = xrealloc(all.items, (all.count + some.count) * sizeof *all.items);
        memcpy(all.items + all.count, some.items, some.count * sizeof *all.items);
        all.count += some.count;
    }
    return all;
}

bool setup_build(struct setup *setup, struct config *config, const struct setup *same_listeners,
                 struct error *error)
{
    *setup = (struct setup){.config = config, .generation = generation_create(config, error)};
    if (setup->generation && spool_check_folder(&config->spool, error) &&
        listeners_build(&setup->listeners, config,
                        same_listeners ? &same_listeners->listeners : NULL, error) &&
        acme_check(config, error)) {
        setup->managed_hosts = list_managed_hosts(&setup->listeners);
        return true;
    }
    setup_free(setup);
    return false;
}

void setup_free(struct setup *setup)
{
    free(setup->managed_hosts.items);
    listeners_free(&setup->listeners);
    if (setup->generation)
        generation_release(setup->generation);
    *setup = (struct setup){0};
}
