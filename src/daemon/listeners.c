#include "listeners.h"

#include "service.h"

#include <event2/util.h>
#include <linux/filter.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

static bool has_option(int fd, int level, int option, int wanted)
{
    int value;
    socklen_t len = sizeof value;
    return getsockopt(fd, level, option, &value, &len) == 0 && value == wanted;
}

static bool take_socket(int fd, struct address *address, struct error *error)
{
    *address = (struct address){.len = sizeof address->storage};
    if (!has_option(fd, SOL_SOCKET, SO_TYPE, SOCK_STREAM) ||
        !has_option(fd, SOL_SOCKET, SO_ACCEPTCONN, 1) ||
        getsockname(fd, (struct sockaddr *)&address->storage, &address->len))
        return error_set(error,
                         "inherited descriptor %d is not a listening stream socket: the socket "
                         "unit needs ListenStream= and Accept=no",
                         fd);
    evutil_make_socket_nonblocking(fd);
    evutil_make_socket_closeonexec(fd);
    return true;
}

bool listeners_add_inherited(struct inherited_sockets *inherited, int fd, struct error *error)
{
    inherited->items = xrealloc(inherited->items, ++inherited->count * sizeof *inherited->items);
    struct inherited_socket *sock = &inherited->items[inherited->count - 1];
    sock->fd = fd;
    sock->is_dual_stack = has_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    return take_socket(fd, &sock->address, error);
}

bool listeners_inherit(struct inherited_sockets *inherited, struct error *error)
{
    const size_t count = service_take_sockets();
    for (size_t i = 0; i < count; i++)
        if (!listeners_add_inherited(inherited, SERVICE_FIRST_SOCKET + (int)i, error))
            return false;
    return true;
}

bool listeners_adopt(struct listeners *listeners, int fd, struct error *error)
{
    listeners->items = xrealloc(listeners->items, ++listeners->count * sizeof *listeners->items);
    struct listener *listener = &listeners->items[listeners->count - 1];
    listener->plan = (struct listener_plan){.fd = fd};
    return take_socket(fd, &listener->address, error);
}

bool listeners_build(struct listeners *listeners, const struct config *config,
                     const struct listeners *same, struct error *error)
{
    *listeners = (struct listeners){xcalloc(config->listen.count + 1, sizeof *listeners->items), 0};
    for (size_t i = 0; i < config->listen.count; i++) {
        const struct listener_settings *settings = &config->listen.items[i];
        struct tls_context *tls = NULL;
        if (settings->tls.count > 0) {
            tls = same ? tls_context_retain(same->items[i].plan.tls)
                       : tls_context_create(config, settings, error);
            if (!tls)
                return false;
        }
        listeners->items[listeners->count++] =
            (struct listener){.address = settings->address,
                              .plan = {.fd = -1,
                                       .name = settings->name,
                                       .tls = tls,
                                       .has_proxy_protocol = settings->proxy_protocol}};
    }
    if (config->admin_listen)
        listeners->items[listeners->count++] = (struct listener){
            .address = *config->admin_listen, .plan = {.fd = -1, .is_admin = true}};
    return true;
}

void listeners_free(struct listeners *listeners)
{
    for (size_t i = 0; i < listeners->count; i++)
        if (listeners->items[i].plan.tls)
            tls_context_release(listeners->items[i].plan.tls);
    free(listeners->items);
}

static const struct listener *find_address(const struct listeners *listeners,
                                           const struct address *address)
{
    for (size_t i = 0; i < listeners->count; i++)
        if (address_equal(&listeners->items[i].address, address))
            return &listeners->items[i];
    return NULL;
}

static bool has_socket(const struct listeners *listeners, int fd)
{
    for (size_t i = 0; i < listeners->count; i++)
        if (listeners->items[i].plan.fd == fd)
            return true;
    return false;
}

static bool is_wildcard(const struct address *address, struct slice any)
{
    struct ip ip, wildcard;
    return address_ip(address, &ip) && ip_parse(any, &wildcard) && ip_equal(&ip, &wildcard);
}

/* `ListenStream=80` and `listen: :80` both mean every address, but the first binds [::]:80. */
static bool serves_address(const struct inherited_socket *sock, const struct address *address)
{
    return address_equal(&sock->address, address) ||
           (sock->is_dual_stack && address_port(&sock->address) == address_port(address) &&
            is_wildcard(&sock->address, SLICE("::")) && is_wildcard(address, SLICE("0.0.0.0")));
}

static bool borrow_socket(struct listener *listener, const struct inherited_sockets *inherited)
{
    for (size_t i = 0; i < inherited->count; i++) {
        if (serves_address(&inherited->items[i], &listener->address)) {
            listener->plan.fd = inherited->items[i].fd;
            listener->plan.is_inherited = true;
            return true;
        }
    }
    return false;
}

static void set_port_shared(int fd, int is_shared)
{
    setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &is_shared, sizeof is_shared);
}

static bool is_leaving_port(const struct listener *old, const struct listeners *next, uint16_t port)
{
    return port && !old->plan.is_inherited && address_port(&old->address) == port &&
           !find_address(next, &old->address);
}

/* Marks the sockets on `port` that `next` gives up, and returns whether there are any. */
static bool share_leaving_sockets(const struct listeners *current, const struct listeners *next,
                                  uint16_t port, bool is_shared)
{
    bool found = false;
    for (size_t i = 0; i < current->count; i++) {
        if (!is_leaving_port(&current->items[i], next, port))
            continue;
        set_port_shared(current->items[i].plan.fd, is_shared);
        found = true;
    }
    return found;
}

/* A move from 127.0.0.1:80 to :80 needs both sockets open at once, or else connections would be
 * refused in between, and a failure could not be undone. The port is shared only for the moment of
 * binding, so that another linkd still finds it in use. */
static bool open_socket(struct listener *listener, const struct listeners *next,
                        const struct listeners *current, struct error *error)
{
    const uint16_t port = address_port(&listener->address);
    const bool is_moving = share_leaving_sockets(current, next, port, true);
    listener->plan.fd = listener_open(&listener->address, is_moving, error);
    share_leaving_sockets(current, next, port, false);
    if (is_moving && listener->plan.fd >= 0)
        set_port_shared(listener->plan.fd, false);
    return listener->plan.fd >= 0;
}

bool listeners_open(struct listeners *next, const struct listeners *current,
                    const struct inherited_sockets *inherited, struct error *error)
{
    for (size_t i = 0; i < next->count; i++) {
        struct listener *listener = &next->items[i];
        if (borrow_socket(listener, inherited))
            continue;
        const struct listener *old = find_address(current, &listener->address);
        if (old)
            listener->plan.fd = old->plan.fd;
        else if (!open_socket(listener, next, current, error))
            return false;
    }
    return true;
}

/* A connection that came between the last accept and the close would be reset. A SYN that is
 * dropped is sent again instead, and then finds the new socket, or is refused. */
static void drop_syns(int fd)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, offsetof(struct tcphdr, th_flags)),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, TH_SYN, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, 0),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
    };
    const struct sock_fprog filter = {COUNT_OF(steps), steps};
    setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter);
}

void listeners_divert(const struct listeners *current, const struct listeners *next)
{
    for (size_t i = 0; i < current->count; i++)
        for (size_t j = 0; j < next->count; j++)
            if (is_leaving_port(&current->items[i], next, address_port(&next->items[j].address)))
                drop_syns(current->items[i].plan.fd);
}

void listeners_shut_out(const struct listeners *listeners, const struct listeners *kept)
{
    for (const struct listener *each = listeners->items; each < listeners->items + listeners->count;
         each++)
        if (address_port(&each->address) && !has_socket(kept, each->plan.fd))
            drop_syns(each->plan.fd);
}

void listeners_close(struct listeners *listeners, const struct listeners *kept)
{
    for (size_t i = 0; i < listeners->count; i++) {
        struct listener *listener = &listeners->items[i];
        if (listener->plan.fd < 0 || has_socket(kept, listener->plan.fd))
            continue;
        if (!listener->plan.is_inherited)
            listener_close(listener->plan.fd, &listener->address);
        listener->plan.fd = -1;
    }
}

void listeners_let_go(struct listeners *listeners)
{
    for (size_t i = 0; i < listeners->count; i++) {
        struct listener_plan *plan = &listeners->items[i].plan;
        if (!plan->is_inherited)
            close(plan->fd);
        plan->fd = -1;
    }
}

struct listeners listeners_kept_in_drain(const struct listeners *listeners)
{
    struct listeners kept = {xcalloc(listeners->count, sizeof *kept.items), 0};
    for (size_t i = 0; i < listeners->count; i++) {
        const struct listener *listener = &listeners->items[i];
        if (!listener->plan.is_admin && !listener->plan.is_inherited)
            continue;
        kept.items[kept.count++] = *listener;
        if (listener->plan.tls)
            tls_context_retain(listener->plan.tls);
    }
    return kept;
}

void listeners_announce(const struct listeners *next, const struct listeners *before,
                        const struct inherited_sockets *inherited)
{
    struct address_text text;
    for (const struct listener *each = next->items; each < next->items + next->count; each++)
        if (!has_socket(before, each->plan.fd))
            log_info("listening on %s%s%s%s", address_format(&each->address, &text).at,
                     each->plan.tls ? " with TLS" : "",
                     each->plan.is_admin ? " for the operational endpoints" : "",
                     each->plan.is_inherited ? " (inherited)" : "");
    for (size_t i = 0; i < before->count; i++)
        if (!has_socket(next, before->items[i].plan.fd))
            log_info("no longer listening on %s",
                     address_format(&before->items[i].address, &text).at);
    for (size_t i = 0; i < inherited->count; i++)
        if (!has_socket(next, inherited->items[i].fd))
            log_warning("the inherited socket %s is not in `listen`, so its clients get no answer",
                        address_format(&inherited->items[i].address, &text).at);
}
