#include "setup.h"

#include "linkd/exchange/spool.h"

bool setup_build(struct setup *setup, struct config *config, const struct setup *same_listeners,
                 struct error *error)
{
    *setup = (struct setup){.config = config, .generation = generation_create(config, error)};
    if (setup->generation && spool_check_folder(&config->spool, error) &&
        listeners_build(&setup->listeners, config,
                        same_listeners ? &same_listeners->listeners : NULL, error))
        return true;
    setup_free(setup);
    return false;
}

void setup_free(struct setup *setup)
{
    listeners_free(&setup->listeners);
    if (setup->generation)
        generation_release(setup->generation);
    *setup = (struct setup){0};
}
