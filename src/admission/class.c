#include "class.h"

#include <stdlib.h>

/* Later segments seldom say more about what the work is. */
#define SEGMENTS 3

/* A class that has been idle for this long gives way to a new one. */
#define STALE (6 * HABIT)

/* A word of an API has letters, and a mark or two. Digits and escapes make an id, and many marks
 * make a title. */
static bool is_id(struct slice segment)
{
    unsigned marks = 0;
    for (size_t i = 0; i < segment.len; i++) {
        const char c = segment.at[i];
        if (c == '-' || c == '_' || c == '.')
            marks++;
        else if ((unsigned char)((c | ' ') - 'a') >= 26)
            return true;
    }
    return marks > 2;
}

static size_t append(struct class_name *name, size_t len, struct slice text)
{
    text = slice_upto(text, sizeof name->text - 1 - len);
    for (size_t i = 0; i < text.len; i++)
        name->text[len + i] = text.at[i];
    return len + text.len;
}

void class_name_init(struct class_name *name, struct slice method, struct slice path)
{
    *name = (struct class_name){0};
    size_t len = append(name, append(name, 0, method), SLICE(" "));
    for (size_t at = 0, count = 0; count < SEGMENTS && at < path.len && path.at[at] == '/';
         count++) {
        const size_t start = ++at;
        while (at < path.len && path.at[at] != '/' && path.at[at] != '?')
            at++;
        const struct slice segment = {path.at + start, at - start};
        len = append(name, append(name, len, SLICE("/")), is_id(segment) ? SLICE("{id}") : segment);
    }
}

/* It needs no key: a peer that chooses collisions can only fill one set. */
static size_t set_of(const struct class_name *name)
{
    uint64_t words[sizeof name->text / sizeof(uint64_t)], hash = 0;
    memcpy(words, name->text, sizeof words);
    for (size_t i = 0; i < COUNT_OF(words); i++)
        hash = (hash ^ words[i]) * 0x9e3779b97f4a7c15 + (hash >> 32);
    return (hash >> 48) % CLASS_SETS;
}

struct class *classes_find(struct classes *classes, const struct class_name *name, double now)
{
    struct class **set = classes->sets[set_of(name)], **spare = NULL;
    for (struct class **way = set; way < set + CLASS_WAYS; way++) {
        const struct class *class = *way;
        if (class && memcmp(&class->name, name, sizeof *name) == 0)
            return *way;
        const bool is_minor =
            class && class->permits == 0 &&
            ((class->known < EVIDENCE && class->tier == 0) || now - class->used_at > STALE);
        if (!class || (is_minor && (!spare || (*spare && class->used_at < (*spare)->used_at))))
            spare = way;
    }
    if (!spare)
        return &classes->others;
    if (!*spare)
        *spare = xmalloc(sizeof **spare);
    **spare = (struct class){.name = *name};
    return *spare;
}

void classes_free(struct classes *classes)
{
    for (size_t set = 0; set < CLASS_SETS; set++)
        for (size_t way = 0; way < CLASS_WAYS; way++)
            free(classes->sets[set][way]);
}
