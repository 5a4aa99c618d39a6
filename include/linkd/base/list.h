/* An intrusive doubly linked list. A zeroed link is in no list; a list needs list_init(). */
#pragma once

#include "linkd/base/core.h"

struct link {
    struct link *prev, *next;
};

struct list {
    struct link ends;
};

/* The body may remove `link`, and no other. */
#define LIST_FOR_EACH(link_, list)                                            \
    for (struct link *link_ = (list)->ends.next, *link_##_next = link_->next; \
         link_ != &(list)->ends; link_ = link_##_next, link_##_next = link_->next)

static inline void list_init(struct list *list)
{
    list->ends.prev = list->ends.next = &list->ends;
}

static inline bool list_is_empty(const struct list *list)
{
    return list->ends.next == &list->ends;
}

static inline struct link *list_first(const struct list *list)
{
    return list_is_empty(list) ? NULL : list->ends.next;
}

static inline struct link *list_last(const struct list *list)
{
    return list_is_empty(list) ? NULL : list->ends.prev;
}

static inline bool link_is_listed(const struct link *link)
{
    return link->next != NULL;
}

static inline void link_insert_after(struct link *before, struct link *link)
{
    *link = (struct link){.prev = before, .next = before->next};
    before->next->prev = link;
    before->next = link;
}

static inline void list_prepend(struct list *list, struct link *link)
{
    link_insert_after(&list->ends, link);
}

static inline void list_append(struct list *list, struct link *link)
{
    link_insert_after(list->ends.prev, link);
}

/* Does nothing to a link that is in no list. */
static inline void link_remove(struct link *link)
{
    if (!link_is_listed(link))
        return;
    link->prev->next = link->next;
    link->next->prev = link->prev;
    *link = (struct link){0};
}

/* Makes `to` a list of all that was in `from`, which is left empty. */
static inline void list_take_all(struct list *to, struct list *from)
{
    list_init(to);
    LIST_FOR_EACH (link, from) {
        link_remove(link);
        list_append(to, link);
    }
}
