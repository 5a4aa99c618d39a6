#include "endpoint_slices.h"

#include "linkd/base/json.h"

#include <stdlib.h>

struct endpoint_slice {
    struct link link;
    char *name;
    struct findings findings;
    bool lacks_port; /* though it has endpoints */
};

static struct endpoint_slice *slice_at(const struct link *link)
{
    return CONTAINER_OF(link, struct endpoint_slice, link);
}

/* The API writes an empty list as null, or leaves it out. */
static bool is_list(const json_t *value)
{
    return !value || json_is_null(value) || json_is_array(value);
}

/* 0 if it has none such. */
static uint16_t find_port(const json_t *ports, const char *wanted)
{
    for (size_t i = 0; i < json_array_size(ports); i++) {
        const json_t *port = json_array_get(ports, i);
        const json_int_t number = json_integer_value(json_object_get(port, "port"));
        const char *protocol = json_text(port, "protocol");
        struct digits digits;
        if (number > 0 && number <= UINT16_MAX && (!protocol || text_equal(protocol, "TCP")) &&
            (text_equal(json_text(port, "name"), wanted) ||
             slice_equal(slice_from_u64(&digits, (uint64_t)number, 10), slice_of(wanted))))
            return (uint16_t)number;
    }
    return 0;
}

/* A pod that is terminating is never ready, but may be serving. A condition that is unknown counts
 * as true, and only the first address counts. */
static bool read_endpoint(const json_t *endpoint, uint16_t port, struct findings *findings,
                          struct error *error)
{
    const json_t *conditions = json_object_get(endpoint, "conditions");
    const json_t *address = json_array_get(json_object_get(endpoint, "addresses"), 0);
    struct finding finding = {
        .at.port = port,
        .weight = 1,
        .is_draining = json_is_true(json_object_get(conditions, "terminating")),
    };
    if (!ip_parse(slice_of(json_as_text(address)), &finding.at.ip))
        return error_set(error, "an endpoint has no valid address");
    return json_is_false(json_object_get(conditions, finding.is_draining ? "serving" : "ready")) ||
           findings_add(findings, finding, error);
}

static bool read_slice(const json_t *object, const char *wanted, struct endpoint_slice *slice,
                       struct error *error)
{
    const json_t *endpoints = json_object_get(object, "endpoints");
    const json_t *ports = json_object_get(object, "ports");
    if (!is_list(endpoints) || !is_list(ports))
        return error_set(error, "an EndpointSlice is not valid");
    if (text_equal(json_text(object, "addressType"), "FQDN"))
        return true;

    const uint16_t port = find_port(ports, wanted);
    slice->lacks_port = !port && json_array_size(endpoints) > 0;
    for (size_t i = 0; port && i < json_array_size(endpoints); i++)
        if (!read_endpoint(json_array_get(endpoints, i), port, &slice->findings, error))
            return false;
    return true;
}

static void drop(struct endpoint_slices *slices, struct endpoint_slice *slice)
{
    slices->size -= 1 + slice->findings.count;
    link_remove(&slice->link);
    findings_free(&slice->findings);
    free(slice->name);
    free(slice);
}

static const char *name_of(const json_t *object)
{
    return json_text(json_object_get(object, "metadata"), "name");
}

bool endpoint_slices_remove(struct endpoint_slices *slices, const json_t *object,
                            struct error *error)
{
    const char *name = name_of(object);
    if (!name)
        return error_set(error, "an EndpointSlice has no name");
    LIST_FOR_EACH (link, &slices->all)
        if (strcmp(slice_at(link)->name, name) == 0)
            drop(slices, slice_at(link));
    return true;
}

bool endpoint_slices_put(struct endpoint_slices *slices, const json_t *object, const char *port,
                         struct error *error)
{
    if (!endpoint_slices_remove(slices, object, error))
        return false;
    struct endpoint_slice *slice = xcalloc(1, sizeof *slice);
    slice->name = xstrdup(name_of(object));
    const bool is_valid = read_slice(object, port, slice, error);
    list_append(&slices->all, &slice->link);
    slices->size += 1 + slice->findings.count;
    return is_valid && (slices->size <= MAX_FINDINGS ||
                        error_set(error, "it has over %d endpoints and slices", MAX_FINDINGS));
}

void endpoint_slices_clear(struct endpoint_slices *slices)
{
    LIST_FOR_EACH (link, &slices->all)
        drop(slices, slice_at(link));
}

/* Pods that are terminating take new work while there is no other, as they do behind kube-proxy. */
bool endpoint_slices_find(const struct endpoint_slices *slices, struct findings *findings,
                          struct error *error)
{
    bool some_lack_port = false, some_are_ready = false;
    LIST_FOR_EACH (link, &slices->all) {
        const struct endpoint_slice *slice = slice_at(link);
        some_lack_port |= slice->lacks_port;
        for (size_t i = 0; i < slice->findings.count; i++) {
            some_are_ready |= !slice->findings.items[i].is_draining;
            if (!findings_add(findings, slice->findings.items[i], error))
                return false;
        }
    }
    for (size_t i = 0; !some_are_ready && i < findings->count; i++)
        findings->items[i].is_draining = false;
    return findings->count > 0 || !some_lack_port ||
           error_set(error, "its pods have no such port; give the name of the Service's port, or "
                            "the number of its targetPort");
}
