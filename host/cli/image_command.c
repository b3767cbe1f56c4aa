/* `thimble image`, which checks its command line and becomes thimble-image. */
#include "host/cli/flags.h"
#include "host/common/own_paths.h"
#include "host/image/image.h"

#include <string.h>

#define TOOL_ARGUMENTS_MAX 12

static const struct image_action {
    const char *name;
    const char *operands;
    size_t operand_count;
    const char *in_tool;
    const char *flag; /* The one with a value that it takes. */
} actions[] = {
    {"import", " SOURCE FILE", 2, "import", "--tag"},
    {"inspect", " SOURCE", 1, "resolve", "--tag"},
    {"prune", "", 0, "prune", "--older-than"},
};

static int become_tool(const struct image_action *action, const struct invocation *invocation)
{
    const char *flag_name = action->flag + strlen("--");
    const char *value = invocation_flag(invocation, flag_name);
    char path[PATH_MAX];
    const char *arguments[TOOL_ARGUMENTS_MAX] = {path, "--as-thimble"};
    const char **next = arguments + 2;
    struct error err;

    for (size_t i = 0; i < ARRAY_SIZE(actions); i++) {
        if (strcmp(actions[i].flag, action->flag) != 0 &&
            invocation_flag(invocation, actions[i].flag + strlen("--")))
            return complain("image %s takes no %s", action->name, actions[i].flag);
    }
    if (installed_path(IMAGE_TOOL_PATH, path, &err) < 0)
        return complain("%s", err.message);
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
    memcpy(next, invocation->operands + 1, action->operand_count * sizeof(*next));
    execv(path, (char **)arguments);
    return complain("cannot run %s: %m", path);
}

int command_image(int argc, char **argv)
{
    static const struct command_flag flags[] = {
        {"tag", "TAG", "choose one of several images in SOURCE"},
        {"older-than", "TIME", "prune only what no guest has started from for so long"},
        {"json", NULL, "print the result as a JSON object"},
        {"quiet", NULL, "show no progress"},
        {0},
    };
    static const struct syntax syntax = {
        "ACTION...",
        "Make root images. SOURCE is a directory, a tar file, an OCI layout, a `docker save`\n"
        "archive or a file-system image; - is stdin.\n\n"
        "Actions:\n"
        "  import SOURCE FILE  write an image, with its settings, for --rootfs\n"
        "  inspect SOURCE      show the image that --rootfs SOURCE uses, caching it if need be\n"
        "  prune               empty the cache of imported images",
        flags, .least = 1, .most = 3};
    AUTO_INVOCATION struct invocation invocation;

    int status = invocation_parse(&invocation, &syntax, argc, argv);
    if (status >= 0)
        return status;
    for (const struct image_action *action = actions; action < actions + ARRAY_SIZE(actions);
         action++) {
        if (strcmp(invocation.operands[0], action->name) != 0)
            continue;
        if (invocation.operand_count != 1 + action->operand_count)
            return complain("write `thimble image %s%s`", action->name, action->operands);
        return become_tool(action, &invocation);
    }
    return complain("image has no action \"%s\"; use import, inspect or prune",
                    invocation.operands[0]);
}
