/* What makes thimble-vmm-trace of thimble-vmm: two more flags, and a trace that ends with it. */
#include "base/units.h"
#include "tools/trace/recorder.h"
#include "tools/trace/tape.h"
#include "tools/trace/trace_file.h"
#include "vmm/config/config.h"
#include "vmm/config/flag.h"
#include "vmm/ending.h"
#include "vmm/vcpu.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#define DEFAULT_LIMIT  "256M"
#define THREAD_FDS_MAX 128

enum {
    OPTION_PATH,
    OPTION_LIMIT,
    OPTIONS
};

static const struct flag options[OPTIONS + 1] = {
    [OPTION_PATH] = {"trace", "FILE", "record the devices there, for `thimble replay`"},
    [OPTION_LIMIT] = {"trace-limit", "SIZE", "stop recording at this size (" DEFAULT_LIMIT ")"},
};

/* Takes those flags out of the arguments. */
static int take_options(int *argc, char **argv, const char *values[OPTIONS], struct error *err)
{
    int kept = 1;

    for (int next = 1; next < *argc; next++) {
        const char *word = argv[next], *equals = strchr(word, '=');
        const struct flag *option = strncmp(word, "--", 2) ? NULL : flag_find(options, word + 2);

        if (!option)
            argv[kept++] = argv[next];
        else if (!equals && next + 1 == *argc)
            return error_arguments(err, "write --%s %s", option->name, option->argument);
        else
            values[option - options] = equals ? equals + 1 : argv[++next];
    }
    *argc = kept;
    argv[kept] = NULL;
    return 0;
}

static bool asks_for_help(char **argv)
{
    while (*++argv) {
        if (strcmp(*argv, "--help") == 0 || strcmp(*argv, "-h") == 0)
            return true;
    }
    return false;
}

WRAP(int, config_from_arguments, struct config *config, int argc, char **argv, struct error *err)
{
    const char *values[OPTIONS] = {[OPTION_LIMIT] = DEFAULT_LIMIT};
    uint64_t limit_bytes;

    if (take_options(&argc, argv, values, err) < 0)
        return -1;

    int answered = __real_config_from_arguments(config, argc, argv, err);
    if (answered > 0 && asks_for_help(argv)) {
        puts("\nthimble-vmm-trace also takes:");
        flags_print(options);
    }
    if (answered != 0)
        return answered;
    if (!values[OPTION_PATH])
        return error_arguments(err, "this build records a trace; say where with --trace FILE");
    if (parse_size(values[OPTION_LIMIT], &limit_bytes, err) < 0)
        return error_prefix(err, "--trace-limit");
    if (limit_bytes < TRACE_FILE_LEAST_BYTES)
        return error_arguments(err, "--trace-limit is too small; give %d KiB or more",
                               (int)(TRACE_FILE_LEAST_BYTES / KIB));
    return trace_file_open(values[OPTION_PATH], limit_bytes, err);
}

WRAP(int, threads_start, struct machine *machine, struct error *err)
{
    return trace_file_claim(err) < 0 ? -1 : __real_threads_start(machine, err);
}

WRAP(int, jail_keep_only_fds, const int *fds, size_t count, struct error *err)
{
    int kept[THREAD_FDS_MAX] = {trace_file_fd()};

    assert(count < THREAD_FDS_MAX);
    memcpy(kept + 1, fds, count * sizeof(*fds));
    return __real_jail_keep_only_fds(kept, count + 1, err);
}

WRAP(void, vcpu_run, struct vcpu *vcpu)
{
    recorder_set_cpu(vcpu->index);
    __real_vcpu_run(vcpu);
}

/* Every ending comes here, a crash and a broken filter too. */
WRAP(void, _exit, int status)
{
    tape = NULL;
    __real__exit(trace_file_close(status) < 0 && status == 0 ? EXIT_HOST_ERROR : status);
}
