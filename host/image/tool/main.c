/* thimble-image. Its command line and output are stated in host/image/image.h. */
#include "base/units.h"
#include "host/common/keeper_protocol.h"
#include "host/image/image.h"
#include "host/image/tool/image_verbs.h"

#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

/* What `thimble` exits with when it fails. */
#define EXIT_THIMBLE_FAILED 125

static int refuse_arguments(struct error *err)
{
    return error_arguments(err,
                           "this program is for Thimble's own use: see `thimble image --help`");
}

static void follow_owner(struct image_request *request, const char *pid)
{
    request->has_owner = true;
    if (prctl(PR_SET_PDEATHSIG, SIGTERM) < 0 || getppid() != strtol(pid, NULL, 10))
        _exit(EXIT_FAILURE);
}

static int parse_options(int argc, char **argv, struct image_request *request, struct error *err)
{
    static const struct option options[] = {
        {"progress", no_argument, NULL, 'g'},
        {"path", no_argument, NULL, 'p'},
        {"send", no_argument, NULL, 's'},
        {"text", no_argument, NULL, 'x'},
        {"as-thimble", no_argument, NULL, 'a'},
        {"strict", no_argument, NULL, 'j'},
        {"tag", required_argument, NULL, 't'},
        {"stdin-name", required_argument, NULL, 'n'},
        {"older-than", required_argument, NULL, 'o'},
        {"temporary", no_argument, NULL, 'm'},
        {"owner", required_argument, NULL, 'w'},
        {0},
    };
    int option;

    opterr = 0;
    while ((option = getopt_long(argc, argv, "", options, NULL)) != -1) {
        if (option == 'g')
            request->progress.is_enabled = true;
        else if (option == 'p')
            request->wants_path = true;
        else if (option == 's')
            request->wants_descriptor = true;
        else if (option == 'x')
            request->wants_text = true;
        else if (option == 'a')
            request->is_thimble = true;
        else if (option == 'j')
            request->is_strict = true;
        else if (option == 't')
            request->tag = optarg;
        else if (option == 'n')
            request->stdin_name = optarg;
        else if (option == 'm')
            request->is_temporary = true;
        else if (option == 'w')
            follow_owner(request, optarg);
        else if (option != 'o')
            return refuse_arguments(err);
        else if (parse_time(optarg, &request->age_ms, err) < 0)
            return -1;
    }
    return 0;
}

static int run(int argc, char **argv, struct image_request *request, struct error *err)
{
    if (parse_options(argc, argv, request, err) < 0)
        return -1;

    const struct image_verb *verb =
        optind < argc ? image_verb_find(argv[optind], argc - optind - 1) : NULL;
    if (!verb)
        return refuse_arguments(err);
    request->operands = argv + optind + 1;
    if (verb->run(request, err) < 0)
        return -1;
    return fflush(stdout) != 0 ? error_host(err, "cannot write the result: %m") : 0;
}

/* The locale stays "C", in which libarchive leaves the bytes of every name as they are. */
int main(int argc, char **argv)
{
    struct image_request request = {.stdin_name = "/dev/stdin"};
    struct error err;

    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    int result = run(argc, argv, &request, &err);
    progress_end(&request.progress);
    if (request.has_owner)
        control_answer(IMAGE_TOOL_FD_VERDICT, result < 0 ? &err : NULL);
    if (result == 0 || request.has_owner)
        return result == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
    wire_make_printable(&err);
    fprintf(stderr, "%s%s\n", request.is_thimble ? "thimble: " : "", err.message);
    return request.is_thimble ? EXIT_THIMBLE_FAILED : EXIT_FAILURE;
}
