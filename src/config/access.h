/* The types and rules of the keys that say who may use a route. */
#pragma once

#include "keys.h"

enum { RATE_MAX_COUNT = 100000000 };

extern const struct type clients_type, rate_type, web_origin_type, cors_header_type, realm_type,
    key_source_type, store_url_type;

bool finish_rate_limit(struct reader *reader, const struct origin *origin, void *section);
bool finish_store(struct reader *reader, const struct origin *origin, void *section);
bool finish_cors(struct reader *reader, const struct origin *origin, void *section);

bool limit_has_no_header(const void *section);
bool jwt_fetches_keys(const void *section);
bool jwt_fetches_by_tls(const void *section);
bool store_has_tls(const void *section);
