#include "budget.h"

#include "linkd/base/machine.h"
#include "linkd/config/demand.h"

#include <inttypes.h>
#include <stdlib.h>

/* What `buffer_memory` does not cover: a connection's own state, which is mostly nghttp2's, and the
 * one small request that it can always make; OpenSSL's or libcurl's state; and the program. */
#define CLIENT_BYTES (48 * KIB)
#define CONNECTION_BYTES KIB
#define LIBRARY_BYTES (48 * KIB)
#define PROGRAM_BYTES (16 * MIB)
#define THREAD_BYTES MIB

static void print_threads(const struct demand *demand, FILE *out)
{
    const uint64_t total = demand->workers + demand->compressors + demand->other_threads;
    const uint64_t limit = machine_threads();
    fprintf(out,
            "  threads      %" PRIu64 " = %" PRIu64 " workers + %" PRIu64 " compressing + %" PRIu64
            " loops and helpers, on %u CPUs\n",
            total, demand->workers, demand->compressors, demand->other_threads, machine_cpus());
    if (total > limit)
        fprintf(out,
                "    warning: that exceeds the limit of %" PRIu64
                " threads; lower max_threads, or raise TasksMax or `ulimit -u`\n",
                limit);
}

static void print_descriptors(const struct config *config, const struct demand *demand, FILE *out)
{
    const uint64_t total =
        config->max_connections + demand->upstream_connections + demand->own_descriptors;
    const uint64_t limit = machine_descriptors();
    fprintf(out,
            "  descriptors  %" PRIu64 " = %u for clients + %" PRIu64 " for upstreams + %" PRIu64
            " of its own, out of %" PRIu64 "\n",
            total, config->max_connections, demand->upstream_connections, demand->own_descriptors,
            limit);
    if (total > limit)
        fprintf(out,
                "    warning: that exceeds the limit of %" PRIu64
                " descriptors; raise LimitNOFILE or `ulimit -Hn`,\n"
                "    or lower max_connections, max_streams or max_in_flight\n",
                limit);
}

static uint64_t bytes_per_client(const struct config *config)
{
    for (size_t i = 0; i < config->listen.count; i++)
        if (config->listen.items[i].tls.count > 0)
            return CLIENT_BYTES + LIBRARY_BYTES;
    return CLIENT_BYTES;
}

static uint64_t bytes_per_upstream_connection(const struct config *config)
{
    for (size_t i = 0; i < config->upstreams.count; i++) {
        const struct upstream_settings *upstream = &config->upstreams.items[i];
        for (size_t j = 0; j < upstream->servers.count; j++)
            if (upstream->servers.items[j].tls)
                return CONNECTION_BYTES + LIBRARY_BYTES;
    }
    return CONNECTION_BYTES;
}

static void print_memory(const struct config *config, const struct demand *demand, FILE *out)
{
    const uint64_t threads = demand->workers + demand->compressors + demand->other_threads;
    const uint64_t buffers = howmany(config->limits.buffer_memory + demand->cache_memory, MIB);
    const uint64_t clients = howmany(config->max_connections * bytes_per_client(config), MIB);
    const uint64_t upstreams =
        howmany(demand->upstream_connections * bytes_per_upstream_connection(config), MIB);
    const uint64_t own = howmany(PROGRAM_BYTES + threads * THREAD_BYTES, MIB);
    const uint64_t total = buffers + clients + upstreams + own, limit = machine_memory() / MIB;
    fprintf(out,
            "  memory       %" PRIu64 " MiB = %" PRIu64 " in buffers%s + %" PRIu64
            " for clients + %" PRIu64 " for upstreams + %" PRIu64 " of its own, out of %" PRIu64
            "\n",
            total, buffers, demand->cache_memory ? " and the cache" : "", clients, upstreams, own,
            limit);
    if (total > limit)
        fprintf(out,
                "    warning: that exceeds the %" PRIu64
                " MiB of memory here; lower %slimits.buffer_memory or max_connections\n",
                limit, demand->cache_memory ? "cache.memory, " : "");
}

static void print_upstreams(const struct config *config, const struct upstream_demand *each,
                            FILE *out)
{
    for (size_t i = 0; i < config->upstreams.count; i++) {
        const char *name = config->upstreams.items[i].name;
        if (each[i].slots == 0)
            fprintf(out, "  upstream %s: no route uses it\n", name);
        else
            fprintf(out,
                    "  upstream %s: %" PRIu64 " connections = %" PRIu64 " slots + %" PRIu64
                    " streams + %" PRIu64 " idle\n",
                    name, each[i].slots + each[i].streams + each[i].idle, each[i].slots,
                    each[i].streams, each[i].idle);
    }
}

void budget_print(const struct config *config, FILE *out)
{
    struct upstream_demand *each = xcalloc(config->upstreams.count, sizeof *each);
    const struct demand demand = config_demand(config, each);
    fputs("At worst it uses:\n", out);
    print_threads(&demand, out);
    print_descriptors(config, &demand, out);
    print_memory(config, &demand, out);
    print_upstreams(config, each, out);
    free(each);
}
