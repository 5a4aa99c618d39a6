/* The listeners of one configuration, and their sockets. For the control thread.
 *
 * A socket passes from one configuration to the next for as long as its address does. One that
 * systemd passed in is only borrowed: it is never closed, shut down or unlinked. */
#pragma once

#include "linkd/server/server.h"

struct listener {
    struct address address;
    struct listener_plan plan; /* whose `fd` is -1 while it has no socket */
};

struct listeners {
    struct listener *items; /* as in `listen`, then `admin_listen` */
    size_t count;
};

struct inherited_socket {
    int fd;
    struct address address;
    bool is_dual_stack; /* it is bound to IPv6, and takes IPv4 too */
};

struct inherited_sockets {
    struct inherited_socket *items;
    size_t count;
};

/* Takes up the sockets of socket activation. The caller frees `items`, even if this fails. */
bool listeners_inherit(struct inherited_sockets *inherited, struct error *error);
bool listeners_add_inherited(struct inherited_sockets *inherited, int fd, struct error *error);

/* Adds a socket that a predecessor opened, and that is now ours to close. */
bool listeners_adopt(struct listeners *listeners, int fd, struct error *error);

/* Loads the certificates, or shares those of `same`. `listeners` needs freeing even on failure. */
bool listeners_build(struct listeners *listeners, const struct config *config,
                     const struct listeners *same, struct error *error);
void listeners_free(struct listeners *listeners);

/* Finds each a socket: that of `current`, an inherited one, or a new one. Whether or not it fails,
 * one of the two sets must then be closed in favour of the other. */
bool listeners_open(struct listeners *next, const struct listeners *current,
                    const struct inherited_sockets *inherited, struct error *error);

/* Once `next` is sure to be used, and before the loops hear of it: keeps new connections away from
 * the sockets that it replaces on the same port. */
void listeners_divert(const struct listeners *current, const struct listeners *next);

/* Keeps new connections away from the sockets that `kept` doesn't have, for good: so no other
 * process may share them. */
void listeners_shut_out(const struct listeners *listeners, const struct listeners *kept);

/* Closes the sockets that `kept` doesn't have, once no loop accepts from them. */
void listeners_close(struct listeners *listeners, const struct listeners *kept);

/* Closes our descriptors of sockets that live on in a successor, and so removes no file. */
void listeners_let_go(struct listeners *listeners);

/* Those whose sockets stay open in a drain: `admin_listen`'s, and the inherited ones. */
struct listeners listeners_kept_in_drain(const struct listeners *listeners);

/* Logs the sockets that are new in `next`, those that are gone, and those that nobody serves. */
void listeners_announce(const struct listeners *next, const struct listeners *before,
                        const struct inherited_sockets *inherited);
