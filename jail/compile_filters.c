/* Run by the build: compile-filters FILE writes the definitions of filters.h as C. */
#include "jail/call_names.h"

#include <err.h>
#include <seccomp.h>
#include <stdio.h>

static void add_rule(scmp_filter_ctx filter, const struct jail_rule *rule)
{
    struct scmp_arg_cmp pins[JAIL_RULE_PINS];
    unsigned count = 0;

    for (; count < JAIL_RULE_PINS && rule->pins[count].name; count++)
        pins[count] = SCMP_CMP(rule->pins[count].index, SCMP_CMP_EQ, rule->pins[count].value, 0);

    int number = seccomp_syscall_resolve_name(rule->call);
    if (number < 0 || seccomp_rule_add_exact_array(filter, SCMP_ACT_ALLOW, number, count, pins) < 0)
        errx(1, "libseccomp refuses the rule for %s", rule->call);
}

static void print_step(FILE *output, struct sock_filter step)
{
    fprintf(output, "    {%#x, %u, %u, %#x},\n", step.code, step.jt, step.jf, step.k);
}

/*
 * Linux tries a new filter on every call that there is, to cache those that it always allows. That
 * pays only after thousands of such calls, which these roles seldom make. It gives up at the load
 * of an argument, so their filters start with one, and ignore it.
 */
static void skip_cache_unless_busy(FILE *output, enum jail_role role)
{
    if (role == JAIL_CONTROL || role == JAIL_VCPU || role == JAIL_CONSOLE)
        print_step(output, (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
                                                        offsetof(struct seccomp_data, args)));
}

static void print_program(FILE *output, enum jail_role role, bool api)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_TRAP);
    FILE *program = tmpfile();
    struct sock_filter step;

    /* The filter checks the architecture; x32 counts as another. */
    if (!filter || !program || seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_TRAP) < 0)
        errx(1, "cannot start a filter");
    for (size_t i = 0; i < jail_rule_count; i++)
        if (jail_rule_applies(&jail_rules[i], role, api))
            add_rule(filter, &jail_rules[i]);
    if (seccomp_export_bpf(filter, fileno(program)) < 0 || fseek(program, 0, SEEK_SET) < 0)
        errx(1, "cannot export a filter");
    seccomp_release(filter);

    fprintf(output, "static const struct sock_filter program_%u_%d[] = {\n", role, api);
    skip_cache_unless_busy(output, role);
    while (fread(&step, sizeof(step), 1, program) == 1)
        print_step(output, step);
    fputs("};\n", output);
    fclose(program);
}

static void print_filters(FILE *output)
{
    for (enum jail_role role = 0; role < JAIL_ROLES; role++) {
        print_program(output, role, false);
        print_program(output, role, true);
    }
    fputs("#define PROGRAM(name) {ARRAY_SIZE(name), (struct sock_filter *)name}\n"
          "const struct sock_fprog jail_filters[JAIL_ROLES][2] = {\n",
          output);
    for (enum jail_role role = 0; role < JAIL_ROLES; role++)
        fprintf(output, "    {PROGRAM(program_%u_0), PROGRAM(program_%u_1)},\n", role, role);
    fputs("};\n", output);
}

static void print_names(FILE *output)
{
    fputs("const char jail_call_names[JAIL_CALL_NAMES][JAIL_CALL_NAME_BYTES] = {\n", output);
    for (int number = 0; number < JAIL_CALL_NAMES; number++) {
        AUTO_FREE char *name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, number);

        fprintf(output, "    \"%.*s\",\n", JAIL_CALL_NAME_BYTES - 1, name ?: "");
    }
    fputs("};\n", output);
}

int main(int argc, char **argv)
{
    FILE *output = argc == 2 ? fopen(argv[1], "we") : NULL;

    if (!output)
        errx(1, "usage: compile-filters WRITABLE-FILE");
    fputs("#include \"jail/call_names.h\"\n", output);
    print_filters(output);
    print_names(output);
    if (fclose(output) != 0)
        err(1, "cannot write %s", argv[1]);
    return 0;
}
