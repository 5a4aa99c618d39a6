/* The shape of the table of keys. The reader, the printer, the diff and the manual all walk it. */
#pragma once

#include "linkd/config/settings.h"

struct origin;
struct reader;

#define DURATION_MAX ((uint64_t)HOUR * 24 * 365)

/* What one value is held in. */
enum kind {
    KIND_BOOLEAN,  /* bool */
    KIND_COUNT,    /* unsigned */
    KIND_DURATION, /* nanos */
    KIND_SIZE,     /* uint64_t */
    KIND_WORD,     /* an enum */
    KIND_ADDRESS,  /* struct address */
    KIND_TEXT,     /* const char * */
    KIND_SECTION,  /* a struct, with keys of its own */
};

/* A value on its way in. */
struct scalar {
    struct slice text;  /* ends with a NUL */
    const char *folder; /* where relative paths start, with its final slash */
    struct arena *scratch;
};

/* A fault is NULL, or the end of a sentence that starts with the value: "has no unit". */
typedef const char *fault;

struct type {
    enum kind kind;
    size_t size;
    const char *expected; /* "a header name" */

    const char *const *words; /* KIND_WORD: in the order of the enum, then NULL */

    /* KIND_TEXT: checks the text, and gives it its one spelling. */
    fault (*normalise)(struct scalar *in);
    bool is_url;           /* parts of it may be secret */
    bool has_placeholders; /* so a `{name}` in that URL is no secret */
    bool keeps_lines;      /* in any other, the lines of a block are joined with spaces */
    bool is_watched;       /* a file that linkd reads, and so `watch` follows */

    /* KIND_SECTION. `finish` may be NULL: it checks the keys against each other. */
    const struct key *keys;
    size_t key_count;
    bool first_key_stands_alone; /* its value may be written in place of the section */
    bool may_be_on;              /* `true` stands for the section with all of its defaults */
    bool (*finish)(struct reader *reader, const struct origin *origin, void *section);
};

#define TEXT_TYPE(normalise_, expected_) \
    KIND_TEXT, sizeof(const char *), expected_, .normalise = normalise_

/* How a member holds values of its type. */
enum shape {
    SHAPE_ONE,
    SHAPE_OPTIONAL, /* a pointer, which is NULL for `off` */
    SHAPE_LIST,     /* a `struct items` */
    SHAPE_NAMED,    /* the same, of sections that start with their name, or of `name_value`s */
};

struct items {
    char *items;
    size_t count;
};

enum key_flag {
    REQUIRED = 1 << 0,
    NOT_EMPTY = 1 << 1,
    MAY_BE_OFF = 1 << 2,
    AUTO = 1 << 3, /* it is 0 until its section works it out */
    WHOLE_SECONDS = 1 << 4,
    SECRET = 1 << 5,
    AUTO_COUNT =
        AUTO | 1 << 15,  /* for a count that may be 0: `auto` is COUNT_AUTO, and may stay so */
    IDENTIFIES = 1 << 6, /* it tells one item of a list from the others */

    /* For the keys of a route, which otherwise takes from its group each one that it lacks. */
    NESTS = 1 << 7,     /* it holds routes and groups, which groups.c reads into two flat lists */
    ADDS_UP = 1 << 8,   /* the group's holds as well, so it is not taken */
    ACTION = 1 << 9,    /* a route that gives one of these takes none of them */
    NEW_PATH = 1 << 10, /* and likewise */
};

/* When a key has an effect. Anywhere else it is refused, and left out of what is printed. */
struct condition {
    bool (*holds)(const void *section);
    const char *text; /* "with an https server" */
};

struct key {
    const char *name;
    size_t offset, size;
    const struct type *type;
    const char *by_default; /* as it would be written; NULL if it is unset */
    const char *description;
    enum shape shape;
    const struct type *names; /* SHAPE_NAMED */
    unsigned flags;
    uint64_t least, most;
    const struct condition *only;
};

extern const struct type config_type;

/* texts.c, urls.c and server_urls.c */
extern const struct type name_type, label_type, file_type, log_target_type, body_type;
extern const struct type include_type, folder_type, pid_file_type;
extern const struct type custom_header_type, own_header_type, removable_header_type,
    settable_header_type;
extern const struct type header_value_type, media_type_type, method_type, proxy_type;
extern const struct type pattern_type, prefix_type, target_type, host_type, redirect_target_type;
extern const struct type server_url_type, proxy_url_type, source_url_type, login_url_type;
extern const struct type api_url_type, authority_type, tls_name_type, rewrite_type;

/* acme.c */
extern const struct type certificate_source_type, directory_type, email_type, hmac_key_type;

/* when.c, split.c and log_fields.c */
extern const struct type cookie_name_type, wanted_value_type, regex_type, share_type,
    log_field_type;

static inline bool key_applies(const struct key *key, const void *section)
{
    return !key->only || key->only->holds(section);
}

/* Whether it is a group's `routes`, whose member holds no list. */
static inline bool key_holds_members(const struct key *key)
{
    return key->flags & NESTS && key->type->key_count == 0;
}

/* Whether the key is a mapping from names to text, as headers are. */
static inline bool key_holds_pairs(const struct key *key)
{
    return key->shape == SHAPE_NAMED && key->type->kind != KIND_SECTION;
}

/* Where the keys inside a section are, as the manual writes it: `routes[].auth`, `pools.NAME`. */
static inline const char *key_path(const struct key *key, const char *above, struct arena *arena)
{
    const char *each = key->shape == SHAPE_LIST ? "[]" : key->shape == SHAPE_NAMED ? ".NAME" : "";
    return arena_printf(arena, "%s%s%s%s", above, *above ? "." : "", key->name, each).at;
}

static inline struct items items_of(const void *member)
{
    struct items items;
    memcpy(&items, member, sizeof items);
    return items;
}

static inline size_t item_size(const struct key *key)
{
    return key_holds_pairs(key) ? sizeof(struct name_value) : key->type->size;
}

static inline void *item_at(const struct key *key, struct items items, size_t index)
{
    return items.items + index * item_size(key);
}

/* The section or the text inside an item. */
static inline void *item_value(const struct key *key, const void *item)
{
    return (char *)item + (key_holds_pairs(key) ? offsetof(struct name_value, value) : 0);
}

static inline const char *item_name(const void *item)
{
    return *(const char *const *)item;
}

static inline const void *optional_value(const void *member)
{
    const void *value;
    memcpy(&value, member, sizeof value);
    return value;
}
