#include "options.h"

#include <getopt.h>
#include <string.h>

/* A flag with a value keeps it at `offset` of the options. One without chooses an action. */
static const struct flag {
    const char *name, *value, *help;
    size_t offset;
    enum action action;
    char letter;
    unsigned repeats; /* the further values that it has room for */
} flags[] = {
    {"config", "FILE", "read this configuration", offsetof(struct options, file), .letter = 'c'},
    {"upstream", "URL", "use no file, and send every request to this server",
     .offset = offsetof(struct options, flags.upstream)},
    {"listen", "ADDRESS", "with --upstream: where to listen (127.0.0.1:8000, or :443)",
     .offset = offsetof(struct options, flags.listen)},
    {"deadline", "TIME", "with --upstream: answer 504 after this long (60s)",
     .offset = offsetof(struct options, flags.deadline)},
    {"domain", "NAME", "with --upstream: serve it over HTTPS, with a certificate by ACME",
     offsetof(struct options, flags.domains), .repeats = MAX_DOMAIN_FLAGS - 1},
    {"listen-http", "ADDRESS", "with --domain: where to redirect from (:80)",
     .offset = offsetof(struct options, flags.listen_http)},
    {"acme-email", "ADDRESS", "with --domain: where the authority may write to you",
     .offset = offsetof(struct options, flags.acme_email)},
    {"acme-directory", "URL", "with --domain: the authority (Let's Encrypt)",
     .offset = offsetof(struct options, flags.acme_directory)},
    {"acme-ca-file", "FILE", "with --domain: the certificates to trust for that URL",
     .offset = offsetof(struct options, flags.acme_ca_file)},
    {"acme-storage", "FOLDER", "with --domain: where to keep keys and certificates",
     .offset = offsetof(struct options, flags.acme_storage)},
    {"header", "HEADER", "with route: a header of the request, as 'Name: value'",
     offsetof(struct options, headers), .letter = 'H', .repeats = MAX_HEADER_FLAGS - 1},
    {"client", "ADDRESS", "with route: the IP address that it comes from (127.0.0.1)",
     .offset = offsetof(struct options, client)},
    {"listener", "NAME", "with route: where it arrives, if the URL's port does not say",
     .offset = offsetof(struct options, listener)},
    {"test", NULL, "check the configuration, and add up what it needs", .action = ACTION_TEST,
     .letter = 't'},
    {"print-config", NULL, "check it, and print it with every default filled in",
     .action = ACTION_PRINT, .letter = 'T'},
    {"version", NULL, "show the versions of linkd and its libraries", .action = ACTION_VERSION,
     .letter = 'V'},
    {"help", NULL, "show this help", .action = ACTION_HELP, .letter = 'h'},
};

/* What getopt_long() returns for a flag's long form, less the flag's index. */
#define LONG_FORM 256

struct syntax {
    char letters[2 * COUNT_OF(flags) + 2];
    struct option names[COUNT_OF(flags) + 1];
};

static struct syntax describe_flags(void)
{
    struct syntax syntax = {.letters = ":"};
    char *letter = syntax.letters + 1;
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        const struct flag *flag = &flags[i];
        syntax.names[i] = (struct option){flag->name, flag->value ? required_argument : no_argument,
                                          NULL, LONG_FORM + (int)i};
        if (flag->letter)
            *letter++ = flag->letter;
        if (flag->letter && flag->value)
            *letter++ = ':';
    }
    return syntax;
}

static const struct flag *find_flag(int code)
{
    for (size_t i = 0; code && i < COUNT_OF(flags); i++)
        if (code == flags[i].letter || code == LONG_FORM + (int)i)
            return &flags[i];
    return NULL;
}

static bool take_flag(const struct flag *flag, struct options *options, struct error *error)
{
    if (!flag->value) {
        options->action = MAX(options->action, flag->action);
        return true;
    }
    const char **value = (const char **)((char *)options + flag->offset);
    for (unsigned i = 0; i < flag->repeats && *value; i++)
        value++;
    if (*value && flag->repeats)
        return error_set(error, "--%s is given over %u times", flag->name, flag->repeats + 1);
    if (*value)
        return error_set(error, "--%s is given twice", flag->name);
    if (!*optarg)
        return error_set(error, "--%s needs its %s", flag->name, flag->value);
    *value = optarg;
    return true;
}

/* `word` is the argument that getopt_long() last finished with. */
static bool describe_bad_option(const char *word, struct error *error)
{
    const struct flag *flag = find_flag(optopt);
    if (flag && flag->value)
        return error_set(error, "%s needs its %s", word, flag->value);
    if (flag)
        return error_set(error, "--%s takes no value", flag->name);
    return optopt ? error_set(error, "unknown option -%c", optopt)
                  : error_set(error, "unknown option %s", word);
}

static bool check_source(const struct options *options, struct error *error)
{
    const struct config_flags *given = &options->flags;
    if (options->file && (given->upstream || given->listen || given->deadline || given->domains[0]))
        return error_set(error, "--upstream, --listen, --deadline and --domain take the place of a "
                                "file, so they cannot go with -c");
    if (!given->domains[0] && (given->listen_http || given->acme_email || given->acme_directory ||
                               given->acme_ca_file || given->acme_storage))
        return error_set(error, "--listen-http and the --acme flags go only with --domain");
    if (!options->file && !given->upstream)
        return error_set(error,
                         "give a configuration with -c FILE, or a server with --upstream URL");
    return true;
}

static bool take_words(char **words, int count, struct options *options, struct error *error)
{
    if (count == 0 && (options->headers[0] || options->client || options->listener))
        return error_set(error, "--header, --client and --listener go only with route");
    if (count == 0)
        return true;
    if (strcmp(words[0], "route") != 0)
        return error_set(error, "unexpected argument '%s'; a configuration goes after -c",
                         words[0]);
    if (count != 3)
        return error_set(error,
                         "route needs a METHOD and a URL, as in: route GET http://host/path");
    if (options->action != ACTION_RUN)
        return error_set(error, "route cannot go with -t or -T");
    options->action = ACTION_ROUTE;
    options->method = words[1];
    options->url = words[2];
    return true;
}

bool options_parse(int argc, char **argv, struct options *options, struct error *error)
{
    const struct syntax syntax = describe_flags();
    *options = (struct options){.action = ACTION_RUN, .arguments = argv};
    for (int code; (code = getopt_long(argc, argv, syntax.letters, syntax.names, NULL)) != -1;) {
        const struct flag *flag = find_flag(code);
        if (!flag)
            return describe_bad_option(argv[optind - 1], error);
        if (!take_flag(flag, options, error))
            return false;
    }
    if (options->action == ACTION_HELP || options->action == ACTION_VERSION)
        return true;
    return take_words(argv + optind, argc - optind, options, error) && check_source(options, error);
}

void options_print_help(FILE *out)
{
    fputs("linkd is an HTTP gateway that keeps a service useful under overload.\n\n"
          "usage: linkd -c FILE [-t | -T]\n"
          "       linkd -c FILE route METHOD URL [-H HEADER]...\n"
          "       linkd --upstream URL [--listen ADDRESS] [--deadline TIME] [-t | -T]\n"
          "       linkd --upstream URL --domain NAME...\n"
          "       linkd size --rate N --wait TIME --cpu TIME [--cores N]\n\n",
          out);
    for (const struct flag *flag = flags; flag < flags + COUNT_OF(flags); flag++) {
        const char short_form[] = {'-', flag->letter, ',', '\0'};
        fprintf(out, "  %3s --%s %-*s %s\n", flag->letter ? short_form : "", flag->name,
                19 - (int)strlen(flag->name), flag->value ? flag->value : "", flag->help);
    }
    fputs("\nTERM and INT drain, HUP reloads, USR1 reopens the access log, and USR2 upgrades.\n"
          "See linkd(8) and linkd.conf(5), and `linkd size --help` for sizing a pool.\n",
          out);
}
