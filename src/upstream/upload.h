/* A fetch's request body, which lasts through all of its attempts. */
#pragma once

#include "linkd/upstream/fetch.h"

struct upload {
    struct body_source *source; /* NULL if it is all in `held` */
    int64_t length;
    struct chain held;       /* its start, to send again */
    uint64_t taken;          /* from the source */
    bool keeps_copy;         /* of what it takes */
    bool keeps_copy_for_now; /* until that grows too large */
    bool has_ended;          /* it needs no more from the source */
    bool owes_held;          /* to the current attempt */
};

void upload_init(struct upload *upload, const struct fetch_params *params,
                 struct block_store *store);

/* For a server that may decline any request, whatever its method and length. */
void upload_keep_copy(struct upload *upload);

/* Before each attempt. */
void upload_rewind(struct upload *upload);

/* Whether another attempt could send it from its start: now, and however far it gets. */
bool upload_can_rewind(const struct upload *upload);
bool upload_stays_whole(const struct upload *upload);

/* As an attempt's `take`. */
enum flow upload_take(struct upload *upload, struct chain *out);

/* Frees what it holds, once no other attempt can follow. */
void upload_forget(struct upload *upload);
