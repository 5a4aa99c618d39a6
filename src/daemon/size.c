/* What it prints is YAML, with the sums in comments, so that all of it can be pasted. */
#include "size.h"

#include "linkd/base/machine.h"
#include "linkd/config/config.h"

#include <getopt.h>
#include <math.h>
#include <stdlib.h>
#include <sysexits.h>

#define UTILISATION 0.8 /* of the cores, as Goetz's formula takes it */
#define HEADROOM 2      /* over the mean in flight, for bursts and slow moments */

/* Times are in milliseconds. What was not given is NAN. */
struct workload {
    double rate, wait, cpu, cores;
    bool wants_help;
};

static const char help[] =
    "Usage: linkd size --rate N --wait TIME --cpu TIME [--cores N]\n"
    "Works out two pools for a workload, and shows its sums.\n"
    "\n"
    "  --rate N      requests a second, at the peak\n"
    "  --wait TIME   how long a request waits on other things, such as 45ms\n"
    "  --cpu TIME    how long a request computes, such as 5ms\n"
    "  --cores N     the cores that do that work (default: those usable here)\n"
    "  -h, --help    show this help\n";

static bool parse_number(const char *flag, const char *text, double *value, struct error *error)
{
    char *end;
    *value = strtod(text, &end);
    if ((*end == '\0' || strcmp(end, "/s") == 0) && *value >= 0.001 && *value <= 1e9)
        return true;
    return error_set(error, "%s: \"%s\" is not a number from 0.001 to 1000000000", flag, text);
}

static bool parse_time(const char *flag, const char *text, double *value, struct error *error)
{
    nanos duration;
    if (!config_parse_duration(slice_of(text), &duration))
        return error_set(error, "%s: \"%s\" is not a duration with a unit, such as 45ms or 1.5s",
                         flag, text);
    *value = (double)duration / MILLISECOND;
    return true;
}

static bool parse_flag(int flag, const char *word, struct workload *load, struct error *error)
{
    switch (flag) {
    case 'r':
        return parse_number("--rate", optarg, &load->rate, error);
    case 'w':
        return parse_time("--wait", optarg, &load->wait, error);
    case 'c':
        return parse_time("--cpu", optarg, &load->cpu, error);
    case 'n':
        return parse_number("--cores", optarg, &load->cores, error);
    case 'h':
        load->wants_help = true;
        return true;
    default:
        return error_set(error, flag == ':' ? "%s needs a value" : "unknown option %s", word);
    }
}

static bool parse_flags(int argc, char **argv, struct workload *load, struct error *error)
{
    static const struct option flags[] = {
        {"rate", required_argument, NULL, 'r'}, {"wait", required_argument, NULL, 'w'},
        {"cpu", required_argument, NULL, 'c'},  {"cores", required_argument, NULL, 'n'},
        {"help", no_argument, NULL, 'h'},       {0},
    };
    for (;;) {
        const char *word = argv[optind];
        const int flag = getopt_long(argc, argv, "+:h", flags, NULL);
        if (flag == -1)
            break;
        if (!parse_flag(flag, word, load, error))
            return false;
    }
    if (optind < argc)
        return error_set(error, "unexpected argument \"%s\"", argv[optind]);
    if (load->wants_help)
        return true;
    if (isnan(load->rate) || isnan(load->wait) || isnan(load->cpu))
        return error_set(error, "--rate, --wait and --cpu are all needed");
    return load->cpu > 0 || error_set(error, "--cpu must be more than 0");
}

/* A product that is whole on paper can come out a hair above it. */
static double round_up(double value)
{
    return fmax(ceil(value - 1e-9), 1);
}

static void print_classic(const struct workload *load)
{
    const double wanted = round_up(load->cores * UTILISATION * (1 + load->wait / load->cpu));
    const double threads = fmin(wanted, POOL_MAX_THREADS);
    printf("  # A thread for each request, by Goetz's formula:\n"
           "  #   cores x utilisation x (1 + wait/cpu) = %.10g x %g x (1 + %.10g/%.10g) = %.0f "
           "threads\n",
           load->cores, UTILISATION, load->wait, load->cpu, wanted);
    if (threads < wanted)
        printf("  #   a pool has at most %.0f, so prefer the shared one\n", threads);
    printf("  #   with a queue of 2 to 4 times that: %.0f to %.0f\n", 2 * threads, 4 * threads);
    printf("  classic:\n    threads: %.0f\n    requests_per_thread: 1\n    queue: %.0f\n", threads,
           3 * threads);
}

static void print_shared(const struct workload *load)
{
    const double latency = load->wait + load->cpu, mean = load->rate * latency / 1000;
    const double wanted = round_up(HEADROOM * mean), slots = fmin(wanted, POOL_MAX_SLOTS);
    printf("  # Many requests on a few threads, by Little's law:\n"
           "  #   rate x (wait + cpu) = %.10g/s x %.10g ms = %.10g in flight\n"
           "  #   with headroom for bursts: %d x %.10g = %.0f\n",
           load->rate, latency, mean, HEADROOM, mean, wanted);
    if (slots < wanted)
        printf("  #   a pool has at most %.0f, so run several linkd processes\n", slots);
    printf("  #   with a queue of 4 times that, up to %d\n", POOL_MAX_QUEUE);
    printf("  shared:\n    max_in_flight: %.0f\n    queue: %.0f\n", slots,
           fmin(4 * slots, POOL_MAX_QUEUE));
}

static void print_sizes(const struct workload *load)
{
    const double busy = load->rate * load->cpu / 1000;
    printf("# %.10g/s x %.10g ms of CPU keeps %.10g of %.10g cores busy.\n", load->rate, load->cpu,
           busy, load->cores);
    if (busy > load->cores * UTILISATION)
        printf("# Warning: that is over %g%%, and no pool makes up for too few cores.\n",
               100 * UTILISATION);
    printf("pools:\n");
    print_classic(load);
    putchar('\n');
    print_shared(load);
}

int size_command(int argc, char **argv)
{
    struct workload load = {.rate = NAN, .wait = NAN, .cpu = NAN, .cores = machine_cpus()};
    struct error error;
    if (!parse_flags(argc, argv, &load, &error)) {
        fprintf(stderr, "linkd size: %s\nTry `linkd size --help`.\n", error.text);
        return EX_USAGE;
    }
    if (load.wants_help)
        fputs(help, stdout);
    else
        print_sizes(&load);
    return EXIT_SUCCESS;
}
