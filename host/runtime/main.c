/* thimble-runtime: runc's command line, with a guest around each pod. */
#include "host/common/json_values.h"
#include "host/runtime/runtime.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>

#define OCI_VERSION_MAX "1.2.0"
/* An engine may start this with no HOME, and a guest's scratch disk belongs on a real disk. */
#define DEFAULT_STATE_DIR "/var/lib/thimble"
#define IGNORED           SIZE_MAX
#define LONG_ONLY_BASE    256
#define AT(field)         offsetof(struct runtime_call, field)

/* clang-format off */
static const struct runtime_flag {
    const char *verbs; /* Those that take it, each between spaces. NULL: it comes before the verb. */
    const char *name;
    char letter;
    const char *value;
    size_t offset;
    const char *help;
} flags[] = {
    {NULL, "root", 0, "DIR", AT(root), "where containers' states are kept (default: /run/thimble-runtime)"},
    {NULL, "policy", 0, "FILE", AT(policy), "the guests' options (default: /etc/thimble/runtime.json)"},
    {NULL, "log", 0, "FILE", AT(log), "also append errors to FILE"},
    {NULL, "log-format", 0, "text|json", AT(log_format), "the form of that log"},
    {NULL, "systemd-cgroup", 0, NULL, AT(systemd_cgroup), "a cgroup's path is SLICE:PREFIX:NAME"},
    {NULL, "debug", 0, NULL, IGNORED},
    {NULL, "rootless", 0, "MODE", IGNORED},
    {NULL, "criu", 0, "FILE", IGNORED},
    {" create ", "bundle", 'b', "DIR", AT(bundle), "the folder with config.json (default: .)"},
    {" create exec ", "pid-file", 0, "FILE", AT(pid_file), "write the ID of the host's process to FILE"},
    {" create exec ", "console-socket", 0, "FILE", AT(console_socket), "send a terminal to this socket"},
    {" create exec ", "preserve-fds", 0, "N", AT(preserve_fds)},
    {" create ", "no-pivot", 0, NULL, IGNORED},
    {" create ", "no-new-keyring", 0, NULL, IGNORED},
    {" exec ", "process", 'p', "FILE", AT(process), "the process as JSON, in place of CMD"},
    {" exec ", "detach", 'd', NULL, AT(detach), "return once it has started"},
    {" exec ", "tty", 't', NULL, AT(tty), "give it a terminal"},
    {" exec ", "cwd", 0, "DIR", AT(cwd), "its working directory"},
    {" exec ", "env", 'e', "NAME=VALUE", AT(variables), "add a variable"},
    {" exec ", "user", 'u', "UID[:GID]", AT(user), "its user"},
    {" kill ", "all", 'a', NULL, AT(all), "signal every process of the container"},
    {" delete ", "force", 'f', NULL, AT(force), "kill the container if it runs"},
    {" ps list ", "format", 'f', "table|json", AT(format), "the form of the output"},
    {" update ", "resources", 'r', "FILE", AT(resources), "the new limits as JSON; - is stdin"},
};
/* clang-format on */

static int print_features(const struct runtime_call *call, struct error *err)
{
    json_auto_t *features = json_pack(
        "{ss ss s[sssss] s[ssssssssssssssssssss] s{s[ssssss] s{sb sb sb} s{sb} s{sb} s{sb}} s{ss}}",
        "ociVersionMin", "1.0.0", "ociVersionMax", OCI_VERSION_MAX, "hooks", "prestart",
        "createRuntime", "startContainer", "poststart", "poststop", "mountOptions", "bind", "rbind",
        "ro", "rro", "rw", "private", "rprivate", "slave", "rslave", "nosuid", "suid", "nodev",
        "dev", "noexec", "exec", "noatime", "relatime", "strictatime", "defaults", "tmpcopyup",
        "linux", "namespaces", "cgroup", "ipc", "mount", "network", "pid", "uts", "cgroup", "v1",
        false, "v2", true, "systemd", true, "seccomp", "enabled", true, "apparmor", "enabled",
        false, "selinux", "enabled", false, "annotations", "org.thimble.version",
        thimble_version());

    (void)call;
    json_dumpf(features, stdout, JSON_INDENT(2));
    return puts("") < 0 ? error_host(err, "cannot print: %m") : 0;
}

/* clang-format off */
static const struct runtime_verb_form {
    const char *name, *arguments;
    runtime_verb *run;
    int most_arguments;
    const char *help;
} verbs[] = {
    {"create", "ID", runtime_create, 1, "create a container, and its pod's guest if it is the first"},
    {"start", "ID", runtime_start, 1, "run its program"},
    {"state", "ID", runtime_state, 1, "print its state as JSON"},
    {"kill", "ID [SIGNAL]", runtime_kill, 2, "signal it (default: TERM)"},
    {"delete", "ID", runtime_delete, 1, "remove it"},
    {"exec", "ID [CMD...]", runtime_exec, INT32_MAX, "run another process in it"},
    {"ps", "ID", runtime_ps, 1, "list its processes"},
    {"pause", "ID", runtime_pause, 1, "freeze its processes"},
    {"resume", "ID", runtime_resume, 1, "thaw them"},
    {"update", "ID", runtime_update, 1, "change its limits inside the guest"},
    {"list", "", runtime_list, 0, "list the containers"},
    {"features", "", print_features, 0, "print what is supported, as JSON"},
};
/* clang-format on */

static bool belongs_to(const struct runtime_flag *flag, const char *verb)
{
    char word[32];

    if (!verb || !flag->verbs)
        return !verb && !flag->verbs;
    snprintf(word, sizeof(word), " %s ", verb);
    return strstr(flag->verbs, word);
}

static void print_flags(const char *verb)
{
    for (const struct runtime_flag *flag = flags; flag < flags + ARRAY_SIZE(flags); flag++) {
        int width = 26 - (int)strlen(flag->name);

        if (flag->help && belongs_to(flag, verb))
            printf("    --%s %-*s %s\n", flag->name, width, flag->value ?: "", flag->help);
    }
}

static int print_usage(void)
{
    puts(
        "Usage: thimble-runtime [OPTION...] COMMAND [OPTION...] [ID]\n"
        "An OCI runtime for containerd, Docker and Podman. Each pod runs in a guest of its own.\n");
    print_flags(NULL);
    puts("\nCommands:");
    for (const struct runtime_verb_form *verb = verbs; verb < verbs + ARRAY_SIZE(verbs); verb++) {
        printf("  %s %-*s %s\n", verb->name, 30 - (int)strlen(verb->name), verb->arguments,
               verb->help);
        print_flags(verb->name);
    }
    return EXIT_SUCCESS;
}

static void store_flag(struct runtime_call *call, const struct runtime_flag *flag)
{
    const char **field = (const char **)((char *)call + flag->offset);

    if (flag->offset == AT(variables)) {
        for (field = call->variables; *field;)
            field++;
    }
    /* As in Go, a switch may be written --name=false. */
    *field = flag->value ? optarg : optarg && strcmp(optarg, "false") == 0 ? NULL : "";
}

/* Those of `verb`, or if that is NULL those before it. They end at a command or at the verb. */
static int read_flags(int count, char **arguments, const char *verb, struct runtime_call *call,
                      struct error *err)
{
    struct option options[ARRAY_SIZE(flags) + 3] = {{"help", 0, NULL, 'h'},
                                                    {"version", 0, NULL, 'v'}};
    char letters[2 * ARRAY_SIZE(flags)];
    char *end = stpcpy(letters, !verb || strcmp(verb, "exec") == 0 ? "+:hv" : ":hv");
    struct option *next = options + 2;

    for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
        if (!belongs_to(&flags[i], verb))
            continue;
        *next++ =
            (struct option){flags[i].name, flags[i].value ? required_argument : optional_argument,
                            NULL, flags[i].letter ?: LONG_ONLY_BASE + (int)i};
        if (flags[i].letter)
            end = stpcpy(stpcpy(end, (char[]){flags[i].letter, 0}), flags[i].value ? ":" : "");
    }
    optind = 0;
    for (int found; (found = getopt_long(count, arguments, letters, options, NULL)) >= 0;) {
        if (found == 'h')
            exit(print_usage());
        if (found == 'v')
            exit(printf("thimble-runtime version %s\nspec: " OCI_VERSION_MAX "\n",
                        thimble_version()) < 0);
        if (found == '?' || found == ':')
            return error_arguments(err, "%s %s; see thimble-runtime --help", arguments[optind - 1],
                                   found == '?' ? "is no option here" : "needs a value");
        for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
            if (belongs_to(&flags[i], verb) && flags[i].offset != IGNORED &&
                (found == flags[i].letter || found == LONG_ONLY_BASE + (int)i))
                store_flag(call, &flags[i]);
        }
    }
    return optind;
}

static const struct runtime_verb_form *find_verb(const char *name, struct error *err)
{
    for (size_t i = 0; name && i < ARRAY_SIZE(verbs); i++) {
        if (strcmp(name, verbs[i].name) == 0)
            return &verbs[i];
    }
    error_set(err, ERROR_ARGUMENTS, "%s%.100s; see thimble-runtime --help",
              name ? "there is no command " : "name a command", name ?: "");
    return NULL;
}

static int dispatch(int count, char **arguments, struct runtime_call *call, struct error *err)
{
    int taken = read_flags(count, arguments, NULL, call, err);
    const struct runtime_verb_form *verb = taken < 0 ? NULL : find_verb(arguments[taken], err);

    if (!verb)
        return -1;
    count -= taken;
    arguments += taken;
    if ((taken = read_flags(count, arguments, verb->name, call, err)) < 0)
        return -1;
    if (count - taken > verb->most_arguments || (verb->most_arguments && taken == count))
        return error_arguments(err, "write: thimble-runtime %s %s", verb->name, verb->arguments);
    if (call->preserve_fds && strcmp(call->preserve_fds, "0") != 0)
        return error_config(err, "a guest cannot inherit the host's descriptors; leave out "
                                 "--preserve-fds and socket activation");
    call->id = arguments[taken];
    call->rest = arguments + taken + (call->id != NULL);
    return verb->run(call, err);
}

/* Engines show their users the last error in this log. */
static void log_error(const struct runtime_call *call, const char *message)
{
    FILE *log = call->log ? fopen(call->log, "ae") : NULL;
    json_auto_t *entry = json_pack("{ss so so}", "level", "error", "msg", json_text(message),
                                   "time", json_time(time(NULL)));

    fprintf(stderr, "thimble-runtime: %s\n", message);
    if (!log)
        return;
    if (call->log_format && strcmp(call->log_format, "json") == 0)
        json_dumpf(entry, log, JSON_COMPACT);
    else
        fprintf(log, "%s error: %s", json_string_value(json_object_get(entry, "time")), message);
    fputc('\n', log);
    fclose(log);
}

int main(int count, char **arguments)
{
    AUTO_FREE const char **variables = calloc((size_t)count, sizeof(*variables));
    struct runtime_call call = {.root = "/run/thimble-runtime", .variables = variables};
    char message[ERROR_MESSAGE_BYTES];
    struct error err;

    setenv("THIMBLE_STATE_DIR", DEFAULT_STATE_DIR, false);

    int status = variables ? dispatch(count, arguments, &call, &err) : error_memory(&err);
    if (status >= 0)
        return status;
    text_sanitize(message, sizeof(message), err.message, strlen(err.message));
    log_error(&call, message);
    return EXIT_FAILURE;
}
