/* From the command line to what it asks for, and from there to an exit code. */
#include "budget.h"
#include "daemon.h"
#include "handover.h"
#include "options.h"
#include "route_command.h"
#include "service.h"
#include "size.h"

#include "linkd/config/config.h"
#include "linkd/config/regex.h"
#include "linkd/http1/version.h"
#include "linkd/upstream/upstream.h"

#include <brotli/encode.h>
#include <jansson.h>
#include <nghttp2/nghttp2.h>
#include <openssl/crypto.h>
#include <stdlib.h>
#include <sysexits.h>
#include <yaml.h>
#include <zlib.h>
#include <zstd.h>

static void print_versions(void)
{
    printf("linkd %s, %s systemd support\n", LINKD_VERSION,
           service_is_supported() ? "with" : "without");
    printf("libevent %s\n", event_get_version());
    printf("llhttp %s\n", http1_library_version());
    const char *curl = upstream_library_version(); /* it goes on to list its own libraries */
    printf("%.*s\n", (int)strcspn(curl, " "), curl);
    printf("nghttp2 %s\n", nghttp2_version(0)->version_str);
    printf("OpenSSL %s\n", OpenSSL_version(OPENSSL_VERSION_STRING));
    printf("jansson %s\n", jansson_version_str());
    printf("libyaml %s\n", yaml_get_version_string());
    printf("PCRE2 %s\n", regex_library_version());
    printf("zlib %s\n", zlibVersion());
    const unsigned brotli = BrotliEncoderVersion(); /* in fields of 8, 12 and 12 bits */
    printf("Brotli %u.%u.%u\n", brotli >> 24, brotli >> 12 & 0xfff, brotli & 0xfff);
    printf("zstd %s\n", ZSTD_versionString());
}

static int refuse_usage(const struct error *error)
{
    handover_fail(error);
    fprintf(stderr, "linkd: %s\nTry `linkd --help`.\n", error->text);
    return EX_USAGE;
}

static int refuse_config(const struct error *error)
{
    handover_fail(error);
    fprintf(stderr, "%s\n", error->text);
    return EX_CONFIG;
}

/* Output that was cut short, as by a full disk, must not pass for a whole configuration. */
static int finish_output(int code)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return code;
    fprintf(stderr, "linkd: cannot write to standard output: %m\n");
    return EXIT_FAILURE;
}

static int show_route(const struct setup *setup, const struct options *options)
{
    struct error error;
    bool is_routed;
    if (!route_command(setup, options, stdout, &is_routed, &error))
        return refuse_usage(&error);
    return is_routed ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int show_setup(const struct setup *setup, const struct options *options)
{
    if (options->action == ACTION_ROUTE)
        return show_route(setup, options);
    if (options->action == ACTION_PRINT) {
        config_print(setup->config, stdout);
    } else {
        generation_report_unreachable(setup->generation, stderr);
        printf("%s is valid\n", setup->config->file ? setup->config->file : "the command line");
        budget_print(setup->config, stdout);
    }
    return EXIT_SUCCESS;
}

/* A test builds all that a start does, and so finds the same errors. */
static int use_config(const struct options *options, struct source *source)
{
    struct error error;
    struct config *config =
        options->file ? source_load(source, &error) : config_from_flags(&options->flags, &error);
    if (!config)
        return options->file ? refuse_config(&error) : refuse_usage(&error);
    source_accept(source);

    struct setup setup;
    if (!setup_build(&setup, config, NULL, &error))
        return refuse_config(&error);
    if (options->action == ACTION_RUN)
        return daemon_run(&setup, source, options->arguments);
    const int code = show_setup(&setup, options);
    setup_free(&setup);
    return finish_output(code);
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "size") == 0)
        return finish_output(size_command(argc - 1, argv + 1));

    struct options options;
    struct error error;
    if (!options_parse(argc, argv, &options, &error))
        return refuse_usage(&error);
    if (options.action == ACTION_HELP) {
        options_print_help(stdout);
        return finish_output(EXIT_SUCCESS);
    }
    if (options.action == ACTION_VERSION) {
        print_versions();
        return finish_output(EXIT_SUCCESS);
    }

    if (options.action == ACTION_RUN) {
        process_prepare();
        handover_begin();
    }
    struct source source = {.file = options.file};
    const int code = use_config(&options, &source);
    upstream_library_stop();
    source_free(&source);
    return code;
}
