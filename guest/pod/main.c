/* thimble-pod runs the containers of a pod inside its guest, with crun. See protocol/pod.h. */
#include "guest/pod/pod_tool.h"

#include <stdio.h>
#include <string.h>

int main(int count, char **arguments)
{
    static const struct {
        const char *name;
        pod_verb *run;
        int least;
    } verbs[] = {
        {"create", pod_create, 1},   {"exec", pod_exec, 2},     {"await", pod_await, 1},
        {"link", pod_link, 1},       {"finish", pod_finish, 1}, {"ps", pod_ps, 1},
        {"connect", pod_connect, 1},
    };
    struct error err = {.message = "thimble-pod is for thimble-runtime to run"};
    int status = -1;

    for (size_t i = 0; i < ARRAY_SIZE(verbs); i++) {
        if (count >= 2 + verbs[i].least && strcmp(arguments[1], verbs[i].name) == 0)
            status = verbs[i].run(arguments + 2, &err);
    }
    if (status < 0)
        (void)fprintf(stderr, "%s\n", err.message);
    return status < 0 ? EXIT_FAILURE : status;
}
