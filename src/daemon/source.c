#include "source.h"

#include "linkd/config/config.h"

struct config *source_load(struct source *source, struct error *error)
{
    config_files_free(source->tried);
    source->tried = config_files_create(source->file);
    return config_load(source->tried, SLICE(""), error);
}

void source_accept(struct source *source)
{
    config_files_free(source->in_force);
    source->in_force = source->tried;
    source->tried = NULL;
}

void source_free(struct source *source)
{
    config_files_free(source->in_force);
    config_files_free(source->tried);
}
