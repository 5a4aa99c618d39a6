/* No block of a chain is empty. */
#include "linkd/base/chain.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static size_t room_at_end(const struct chain *chain)
{
    return chain->last ? chain->last->capacity - chain->last->end : 0;
}

static struct slice bytes_of(const struct block *block)
{
    return (struct slice){block->data + block->start, block->end - block->start};
}

static void link_blocks(struct chain *chain, struct block *first, struct block *last)
{
    *(chain->last ? &chain->last->next : &chain->first) = first;
    chain->last = last;
}

char *chain_extend(struct chain *chain, size_t len)
{
    ASSERT(len > 0);
    if (room_at_end(chain) < len) {
        /* A chain that is already long will probably grow further. */
        const size_t likely = chain->len ? MIN(MAX(chain->len / 2, BLOCK_SMALL), BLOCK_LARGE) : 0;
        struct block *block = block_take(chain->store, MAX(len, likely));
        link_blocks(chain, block, block);
    }
    char *const room = chain->last->data + chain->last->end;
    chain->last->end += len;
    chain->len += len;
    return room;
}

void chain_append(struct chain *chain, struct slice bytes)
{
    while (bytes.len) {
        const size_t room = room_at_end(chain);
        const size_t len = MIN(bytes.len, room ? room : BLOCK_LARGE);
        memcpy(chain_extend(chain, len), bytes.at, len);
        bytes = slice_from(bytes, len);
    }
}

void chain_printf(struct chain *chain, const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    const int len = vasprintf(&text, format, arguments);
    va_end(arguments);
    ASSERT(len >= 0);
    chain_append(chain, (struct slice){text, (size_t)len});
    free(text);
}

void chain_move(struct chain *to, struct chain *from)
{
    if (from->len == 0)
        return;
    /* Copying a few bytes keeps a trickle from pinning a block for each of them. */
    if (from->first == from->last && from->len <= MIN(room_at_end(to), BLOCK_SMALL)) {
        chain_append(to, chain_peek(from));
        chain_clear(from);
        return;
    }
    link_blocks(to, from->first, from->last);
    to->len += from->len;
    *from = (struct chain){.store = from->store};
}

void chain_add_block(struct chain *chain, struct block *block)
{
    link_blocks(chain, block, block);
    chain->len += block->end - block->start;
}

void chain_share_part(struct chain *to, struct block *block, size_t offset, size_t len)
{
    if (len < BLOCK_SMALL) { /* or a trickle would pin a block for each of its bytes */
        chain_append(to, slice_upto(slice_from(bytes_of(block), offset), len));
        return;
    }
    struct block *view = block_view(block);
    view->start += offset;
    view->capacity = view->end = view->start + len;
    chain_add_block(to, view);
}

void chain_share(struct chain *to, const struct chain *from)
{
    for (struct block *block = from->first; block; block = block->next)
        chain_share_part(to, block, 0, bytes_of(block).len);
}

struct slice chain_peek(const struct chain *chain)
{
    return chain->first ? bytes_of(chain->first) : SLICE("");
}

size_t chain_gather(const struct chain *chain, struct iovec *runs, size_t most)
{
    size_t count = 0;
    for (struct block *block = chain->first; block && count < most; block = block->next)
        runs[count++] = (struct iovec){block->data + block->start, block->end - block->start};
    return count;
}

size_t chain_copy(const struct chain *chain, size_t offset, char *to, size_t most)
{
    size_t copied = 0;
    for (const struct block *block = chain->first; block && copied < most; block = block->next) {
        const struct slice held = bytes_of(block);
        const struct slice wanted = slice_upto(slice_from(held, offset), most - copied);
        memcpy(to + copied, wanted.at, wanted.len);
        copied += wanted.len;
        offset -= MIN(offset, held.len);
    }
    return copied;
}

size_t chain_read(struct chain *chain, char *to, size_t most)
{
    const size_t len = chain_copy(chain, 0, to, most);
    chain_drop(chain, len);
    return len;
}

void chain_drop(struct chain *chain, size_t len)
{
    ASSERT(len <= chain->len);
    chain->len -= len;
    while (len > 0) {
        struct block *block = chain->first;
        const size_t held = block->end - block->start;
        if (len < held) {
            block->start += len;
            return;
        }
        len -= held;
        chain->first = block->next;
        block->next = NULL;
        block_release(block);
    }
    if (!chain->first)
        chain->last = NULL;
}

void chain_clear(struct chain *chain)
{
    block_release(chain->first);
    *chain = (struct chain){.store = chain->store};
}

struct slice chain_take_text(struct chain *chain, struct arena *arena)
{
    const size_t len = chain->len;
    char *text = arena_text(arena, len + 1);
    text[chain_read(chain, text, len)] = '\0';
    return (struct slice){text, len};
}
