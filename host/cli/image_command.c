/* `thimble image`, which checks its command line and becomes thimble-image. */
#include "host/cli/flags.h"
#include "host/common/own_paths.h"
#include "host/image/image.h"

#include <string.h>

/* Beside the operands. */
#define TOOL_ARGUMENTS_MAX 10

static const struct image_action {
    const char *name;
    const char *operands;
    size_t operand_count;
    const char *in_tool;
    const char *flag; /* The one with a value that it takes, or "". */
    bool takes_more;
} actions[] = {
    {"pull", " REF", 1, "pull", ""},
    {"ls", "", 0, "ls", ""},
    {"rm", " REF...", 1, "rm", "", true},
    {"import", " SOURCE FILE", 2, "import", "--tag"},
    {"inspect", " SOURCE", 1, "resolve", "--tag"},
    {"prune", "", 0, "prune", "--older-than"},
};

static const char *value_of(const struct image_action *action, const struct invocation *invocation)
{
    return action->flag[0] ? invocation_flag(invocation, action->flag + strlen("--")) : NULL;
}

static int become_tool(const struct image_action *action, const struct invocation *invocation)
{
    const char *value = value_of(action, invocation);
    char path[PATH_MAX];
    AUTO_FREE const char **arguments =
        calloc(TOOL_ARGUMENTS_MAX + invocation->operand_count, sizeof(*arguments));
    const char **next = arguments;
    struct error err;

    if (!arguments)
        return complain("out of memory");
    for (size_t i = 0; i < ARRAY_SIZE(actions); i++) {
        if (strcmp(actions[i].flag, action->flag) != 0 && value_of(&actions[i], invocation))
            return complain("image %s takes no %s", action->name, actions[i].flag);
    }
    if (installed_path(IMAGE_TOOL_PATH, path, &err) < 0)
        return complain("%s", err.message);
    *next++ = path;
    *next++ = "--as-thimble";
    if (!invocation_flag(invocation, "quiet"))
        *next++ = "--progress";
    if (!invocation_flag(invocation, "json"))
        *next++ = "--text";
    if (value) {
        *next++ = action->flag;
        *next++ = value;
    }
    *next++ = "--";
    *next++ = action->in_tool;
    memcpy(next, invocation->operands + 1, (invocation->operand_count - 1) * sizeof(*next));
    execv(path, (char **)arguments);
    return complain("cannot run %s: %m", path);
}

int command_image(int argc, char **argv)
{
    static const struct command_flag flags[] = {
        {"tag", "TAG", "choose one of several images in SOURCE"},
        {"older-than", "TIME", "prune only what no guest has started from for so long"},
        {"json", NULL, "print the result as JSON"},
        {"quiet", NULL, "show no progress; with ls, print only the names"},
        {0},
    };
    static const struct syntax syntax = {
        "ACTION...",
        "Get and make root images. REF is a name such as python:3.12. SOURCE is a directory, a\n"
        "tar file, an OCI layout, a `docker save` archive or a file-system image; - is stdin.\n\n"
        "Actions:\n"
        "  pull REF            download an image for --image, or bring it up to date\n"
        "  ls                  list the images that were pulled or committed\n"
        "  rm REF...           remove such images\n"
        "  import SOURCE FILE  write an image, with its settings, for --rootfs\n"
        "  inspect SOURCE      show the image that --rootfs SOURCE uses, caching it if need be\n"
        "  inspect REF         show an image that was pulled or committed\n"
        "  prune               remove the imported and the pulled images; committed ones stay",
        flags, .least = 1, .most = UINT_MAX};
    AUTO_INVOCATION struct invocation invocation;

    int status = invocation_parse(&invocation, &syntax, argc, argv);
    if (status >= 0)
        return status;
    for (const struct image_action *action = actions; action < actions + ARRAY_SIZE(actions);
         action++) {
        if (strcmp(invocation.operands[0], action->name) != 0)
            continue;
        if (invocation.operand_count < 1 + action->operand_count ||
            (invocation.operand_count > 1 + action->operand_count && !action->takes_more))
            return complain("write `thimble image %s%s`", action->name, action->operands);
        return become_tool(action, &invocation);
    }
    return complain("image has no action \"%s\"; use pull, ls, rm, import, inspect or prune",
                    invocation.operands[0]);
}
