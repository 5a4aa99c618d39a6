/* Preloaded, so that no lookup leaves the machine. harness/dns.py drives it. A name's addresses are
 * the lines of the file `hosts/NAME` in the working folder. While `hosts/NAME.slow` exists, its
 * lookups wait. Each lookup adds a byte to `hosts/NAME.count`. The answer to an SRV query is the
 * bytes of `hosts/NAME.srv`. */
#include <fcntl.h>
#include <netdb.h>
#include <resolv.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <arpa/inet.h>

struct entry {
    struct addrinfo info;
    union {
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } address;
};

static struct addrinfo *make_entry(const char *text, struct addrinfo *next)
{
    struct entry *entry = calloc(1, sizeof *entry);
    entry->info = (struct addrinfo){.ai_addr = (struct sockaddr *)&entry->address, .ai_next = next};
    if (inet_pton(AF_INET, text, &entry->address.v4.sin_addr) == 1) {
        entry->address.v4.sin_family = AF_INET;
        entry->info.ai_addrlen = sizeof entry->address.v4;
    } else {
        inet_pton(AF_INET6, text, &entry->address.v6.sin6_addr);
        entry->address.v6.sin6_family = AF_INET6;
        entry->info.ai_addrlen = sizeof entry->address.v6;
    }
    return &entry->info;
}

int getaddrinfo(const char *name, const char *service, const struct addrinfo *req,
                struct addrinfo **pai)
{
    (void)service, (void)req;
    char path[512], text[64];
    snprintf(path, sizeof path, "hosts/%s.count", name);
    const int count = open(path, O_WRONLY | O_CREAT | O_APPEND, 0600);
    dprintf(count, ".");
    close(count);

    snprintf(path, sizeof path, "hosts/%s.slow", name);
    while (access(path, F_OK) == 0)
        usleep(5000);

    snprintf(path, sizeof path, "hosts/%s", name);
    FILE *file = fopen(path, "r");
    if (!file)
        return EAI_NONAME;
    for (*pai = NULL; fscanf(file, "%63s", text) == 1;)
        *pai = make_entry(text, *pai);
    fclose(file);
    return 0;
}

void freeaddrinfo(struct addrinfo *ai)
{
    for (struct addrinfo *next; ai; ai = next) {
        next = ai->ai_next;
        free(ai);
    }
}

int res_search(const char *name, int class, int type, unsigned char *answer, int room)
{
    (void)class, (void)type;
    char path[512];
    snprintf(path, sizeof path, "hosts/%s.srv", name);
    const int file = open(path, O_RDONLY);
    const int len = (int)read(file, answer, (size_t)room);
    close(file);
    h_errno = HOST_NOT_FOUND;
    return len;
}
