/* libraryd, the sample upstream: a catalogue of books that can be made as slow as one likes. */
#include "service.h"

#include "linkd/base/address.h"
#include "linkd/base/machine.h"
#include "linkd/config/config.h"

#include <errno.h>
#include <event2/event.h>
#include <event2/listener.h>
#include <getopt.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sysexits.h>

#define DEFAULT_LISTEN "127.0.0.1:8080"

static const char usage[] =
    "Usage: libraryd [OPTION]...\n"
    "Serves GET /books/ID, as a sample upstream for linkd.\n"
    "\n"
    "  -l, --listen ADDRESS   where to listen (default " DEFAULT_LISTEN ")\n"
    "  -d, --delay TIME       how long each request takes, such as 200ms (default 0s)\n"
    "  -s, --slots N          how many are served at once; the rest wait (default: all)\n"
    "  -c, --catalogue FILE   a JSON array of books (default: the built-in one)\n"
    "  -V, --version          print the version\n"
    "  -h, --help             print this help\n";

struct options {
    struct address listen;
    nanos delay;
    uint64_t slots;
    const char *catalogue;
};

static _Noreturn PRINTF_LIKE(2, 3) void quit(int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("libraryd: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(code);
}

static void set_listen(struct options *options, const char *text)
{
    if (!address_parse(slice_of(text), &options->listen) || address_port(&options->listen) == 0)
        quit(EX_USAGE, "--listen: '%s' is not an address and port, such as " DEFAULT_LISTEN, text);
}

static void set_option(struct options *options, int flag, const char *value)
{
    switch (flag) {
    case 'l':
        set_listen(options, value);
        break;
    case 'd':
        if (!config_parse_duration(slice_of(value), &options->delay))
            quit(EX_USAGE, "--delay: '%s' is not a duration, such as 200ms or 3s", value);
        break;
    case 's':
        if (!slice_to_u64(slice_of(value), &options->slots) || options->slots == 0)
            quit(EX_USAGE, "--slots: '%s' is not a whole number from 1 up", value);
        break;
    case 'c':
        options->catalogue = value;
        break;
    case 'V':
        puts("libraryd " LINKD_VERSION);
        exit(EXIT_SUCCESS);
    case 'h':
        fputs(usage, stdout);
        exit(EXIT_SUCCESS);
    default:
        quit(EX_USAGE, "--help lists the options");
    }
}

static struct options parse_options(int argc, char **argv)
{
    static const struct option flags[] = {
        {"listen", required_argument, NULL, 'l'},
        {"delay", required_argument, NULL, 'd'},
        {"slots", required_argument, NULL, 's'},
        {"catalogue", required_argument, NULL, 'c'},
        {"version", no_argument, NULL, 'V'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    struct options options = {.slots = UINT64_MAX};
    set_listen(&options, DEFAULT_LISTEN);
    for (int flag; (flag = getopt_long(argc, argv, "l:d:s:c:Vh", flags, NULL)) != -1;)
        set_option(&options, flag, optarg);
    if (optind < argc)
        quit(EX_USAGE, "unexpected argument '%s'; --help lists the options", argv[optind]);
    return options;
}

/* With libevent's default clock, a delay of 1 ms can take 4. */
static struct event_base *precise_event_base(void)
{
    struct event_config *config = event_config_new();
    ASSERT(config);
    event_config_set_flag(config, EVENT_BASE_FLAG_PRECISE_TIMER);
    struct event_base *base = event_base_new_with_config(config);
    event_config_free(config);
    if (!base)
        quit(EXIT_FAILURE, "cannot make an event loop: %s", strerror(errno));
    return base;
}

static void on_signal(evutil_socket_t number, short events, void *base)
{
    (void)number, (void)events;
    event_base_loopbreak(base);
}

static struct event *stop_on(struct event_base *base, int number)
{
    struct event *event = evsignal_new(base, number, on_signal, base);
    ASSERT(event);
    evsignal_add(event, NULL);
    return event;
}

static bool listen_on(struct event_base *base, struct evhttp *http, const struct address *address)
{
    struct address_text text;
    const struct slice name = address_format(address, &text);
    struct evconnlistener *listener = evconnlistener_new_bind(
        base, NULL, NULL, LEV_OPT_REUSEABLE | LEV_OPT_CLOSE_ON_FREE, SOMAXCONN,
        (const struct sockaddr *)&address->storage, (int)address->len);
    if (!listener) {
        fprintf(stderr, "libraryd: cannot listen on %.*s: %m\n", SLICE_ARG(name));
        return false;
    }
    evhttp_bind_listener(http, listener);
    fprintf(stderr, "libraryd: listening on %.*s\n", SLICE_ARG(name));
    return true;
}

static bool serve(const struct options *options, const struct catalogue *catalogue)
{
    struct event_base *base = precise_event_base();
    struct event *term = stop_on(base, SIGTERM);
    struct event *interrupt = stop_on(base, SIGINT);
    struct evhttp *http = evhttp_new(base);
    ASSERT(http);
    struct service service = {
        .base = base, .catalogue = catalogue, .delay = options->delay, .slots = options->slots};
    service_open(&service, http);

    const bool served = listen_on(base, http, &options->listen) && event_base_dispatch(base) == 0;

    service_close(&service);
    evhttp_free(http);
    event_free(interrupt);
    event_free(term);
    event_base_free(base);
    return served;
}

int main(int argc, char **argv)
{
    const struct options options = parse_options(argc, argv);
    struct catalogue catalogue;
    struct error error;
    if (!catalogue_load(&catalogue, options.catalogue, &error))
        quit(EX_CONFIG, "%s", error.text);

    signal(SIGPIPE, SIG_IGN);
    machine_allow_all_descriptors(); /* every request in line holds one */
    const bool served = serve(&options, &catalogue);
    catalogue_free(&catalogue);
    return served ? EXIT_SUCCESS : EXIT_FAILURE;
}
