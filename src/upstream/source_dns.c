/* Servers from DNS, by the system's resolver: all the addresses of a name, or its SRV records. */
#include "lookup.h"

#include <arpa/nameser.h>
#include <netdb.h>
#include <resolv.h>
#include <stdlib.h>

#define SHORTEST_LIFETIME (SECOND / 2)

struct dns {
    struct discovery discovery;
    struct lookup *lookup;
};

static void on_result(const struct lookup_result *result, void *context)
{
    struct dns *dns = context;
    dns->lookup = NULL;
    if (lookup_report(result, &dns->discovery))
        discovery_ask_again(&dns->discovery, MIN(dns->discovery.search.interval,
                                                 MAX(result->lifetime, SHORTEST_LIFETIME)));
}

static void stop(struct discovery *discovery)
{
    lookup_cancel(CONTAINER_OF(discovery, struct dns, discovery)->lookup);
}

/* Names */

static void ask_for_addresses(struct discovery *discovery)
{
    struct dns *dns = CONTAINER_OF(discovery, struct dns, discovery);
    const struct server_settings *server = &discovery->search.server;
    dns->lookup = lookup_addresses(discovery->loop, server->host, server->port, on_result, dns);
}

const struct source name_source = {
    .size = sizeof(struct dns), .ask = ask_for_addresses, .stop = stop};

/* SRV records (RFC 2782) */

enum { SRV_PRIORITY = 0, SRV_WEIGHT = 2, SRV_PORT = 4, SRV_TARGET = 6 }; /* offsets in a record */

/* The addresses that came with the answer, by name. */
struct glue {
    struct ip ip;
    struct glue *next;
};

static void note_lifetime(struct lookup_result *result, const ns_rr *record)
{
    result->lifetime = MIN(result->lifetime, ns_rr_ttl(*record) * SECOND);
}

static bool address_in(const ns_rr *record, struct ip *ip)
{
    const size_t len = ns_rr_rdlen(*record);
    if (!(ns_rr_type(*record) == ns_t_a && len == NS_INADDRSZ) &&
        !(ns_rr_type(*record) == ns_t_aaaa && len == NS_IN6ADDRSZ))
        return false;
    *ip = (struct ip){{[10] = 0xff, 0xff}};
    memcpy(ip->bytes + sizeof ip->bytes - len, ns_rr_rdata(*record), len);
    return true;
}

static struct table gather_glue(ns_msg *message, struct lookup_result *result, struct arena *arena)
{
    struct table by_name = {0};
    ns_rr record;
    struct ip ip;
    for (int i = 0; ns_parserr(message, ns_s_ar, i, &record) == 0; i++) {
        if (!address_in(&record, &ip))
            continue;
        const struct slice name = arena_copy_lower(arena, slice_of(ns_rr_name(record)));
        struct glue *glue = ARENA_NEW(arena, struct glue);
        *glue = (struct glue){ip, table_get(&by_name, name)};
        table_put(&by_name, name, glue);
        note_lifetime(result, &record);
    }
    return by_name;
}

static bool read_srv(const ns_msg *message, const ns_rr *record, struct finding *finding,
                     struct arena *arena)
{
    const unsigned char *data = ns_rr_rdata(*record);
    char target[NS_MAXDNAME];
    if (ns_rr_rdlen(*record) <= SRV_TARGET ||
        dn_expand(ns_msg_base(*message), ns_msg_end(*message), data + SRV_TARGET, target,
                  sizeof target) != ns_rr_rdlen(*record) - SRV_TARGET)
        return false;
    *finding = (struct finding){
        .at.port = (uint16_t)ns_get16(data + SRV_PORT),
        .weight = (uint16_t)MAX(ns_get16(data + SRV_WEIGHT), 1),
        .priority = (uint16_t)ns_get16(data + SRV_PRIORITY),
        .name = arena_copy_lower(arena, slice_of(target)).at,
    };
    return true;
}

/* A target of `.` says that there is no such service. */
static void add_target(struct lookup_result *result, struct finding finding,
                       const struct table *glue_by_name)
{
    const struct glue *glue = table_get(glue_by_name, slice_of(finding.name));
    if (!glue && *finding.name)
        lookup_host(result, finding);
    for (; glue; glue = glue->next) {
        finding.at.ip = glue->ip;
        lookup_add(result, finding);
    }
}

/* How many findings in a row, from `start`, are addresses of one record. */
static size_t run_at(const struct findings *findings, size_t start)
{
    const struct finding *first = &findings->items[start];
    size_t count = 1;
    while (start + count < findings->count && first[count].at.port == first->at.port &&
           text_equal(first[count].name, first->name))
        count++;
    return count;
}

/* A weight is its record's, so a target that has two addresses must not get twice its share.
 * Weights are whole, so the others' are raised instead, as far as there is room. */
static void share_weights(struct findings *findings)
{
    size_t longest = 1, heaviest = 1;
    for (size_t at = 0, run; at < findings->count; at += run) {
        run = run_at(findings, at);
        longest = MAX(longest, run);
        heaviest = MAX(heaviest, findings->items[at].weight);
    }
    const size_t scale = MIN(longest, MAX_FOUND_WEIGHT / heaviest);
    for (size_t at = 0, run; at < findings->count; at += run) {
        run = run_at(findings, at);
        const size_t share = (findings->items[at].weight * scale + run / 2) / run;
        for (size_t i = at; i < at + run; i++)
            findings->items[i].weight = (uint16_t)MAX(share, 1);
    }
}

static bool read_answer(ns_msg *message, struct lookup_result *result)
{
    struct arena arena = {0};
    struct table glue = gather_glue(message, result, &arena);
    bool is_valid = true, has_srv = false;
    for (int i = 0; is_valid && i < ns_msg_count(*message, ns_s_an); i++) {
        ns_rr record;
        struct finding finding;
        is_valid = ns_parserr(message, ns_s_an, i, &record) == 0 &&
                   (ns_rr_type(record) != ns_t_srv || read_srv(message, &record, &finding, &arena));
        if (!is_valid)
            break;
        note_lifetime(result, &record);
        if (ns_rr_type(record) == ns_t_srv) {
            has_srv = true;
            add_target(result, finding, &glue);
        }
    }
    share_weights(&result->findings);
    table_free(&glue);
    arena_free(&arena);
    return is_valid && has_srv;
}

static void find_services(struct slice name, struct lookup_result *result)
{
    unsigned char *answer = xmalloc(NS_MAXMSG);
    const int len = res_search(name.at, ns_c_in, ns_t_srv, answer, NS_MAXMSG);
    ns_msg message;
    if (len < 0)
        lookup_fail(result, h_errno == HOST_NOT_FOUND || h_errno == NO_DATA
                                ? "it has no SRV record"
                                : "no name server could answer");
    else if (ns_initparse(answer, MIN(len, NS_MAXMSG), &message) != 0 ||
             !read_answer(&message, result))
        lookup_fail(result, "the answer has no valid SRV record");
    free(answer);
}

static void ask_for_services(struct discovery *discovery)
{
    struct dns *dns = CONTAINER_OF(discovery, struct dns, discovery);
    dns->lookup = lookup_start(discovery->loop, find_services,
                               slice_of(discovery->search.server.service), on_result, dns);
}

const struct source srv_source = {
    .size = sizeof(struct dns), .ask = ask_for_services, .stop = stop};
