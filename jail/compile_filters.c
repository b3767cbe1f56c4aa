/* Run by the build, once for each JAIL_SPEC: prints its filters, and the jail JAIL_NAME, as C. */
#include "jail/jail_spec.h"

#include <err.h>
#include <seccomp.h>
#include <stdio.h>

extern const struct jail_spec JAIL_SPEC;

static void add_rule(scmp_filter_ctx filter, uint32_t action, const struct jail_rule *rule)
{
    struct scmp_arg_cmp pins[JAIL_RULE_PINS];
    unsigned count = 0;

    for (; count < JAIL_RULE_PINS && rule->pins[count].name; count++) {
        const struct jail_pin *pin = &rule->pins[count];

        pins[count] = pin->mask ? SCMP_CMP(pin->index, SCMP_CMP_MASKED_EQ, pin->mask, pin->value)
                                : SCMP_CMP(pin->index, SCMP_CMP_EQ, pin->value, 0);
    }

    int number = seccomp_syscall_resolve_name(rule->call);
    if (number < 0 || seccomp_rule_add_exact_array(filter, action, number, count, pins) < 0)
        errx(1, "libseccomp refuses the rule for %s", rule->call);
}

static void print_step(struct sock_filter step)
{
    printf("    {%#x, %u, %u, %#x},\n", step.code, step.jt, step.jf, step.k);
}

/*
 * Linux tries a new filter on every call that there is, to cache those that it always allows. That
 * pays only after thousands of such calls, which quiet roles seldom make. It gives up at the load
 * of an argument, so their filters start with one, and ignore it.
 */
static void skip_cache(void)
{
    print_step((struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
                                            offsetof(struct seccomp_data, args)));
}

static void print_program(const struct jail_spec *spec, unsigned role, bool optional)
{
    scmp_filter_ctx filter =
        seccomp_init(spec->refuses_softly ? SCMP_ACT_ERRNO(EPERM) : SCMP_ACT_TRAP);
    FILE *program = tmpfile();
    struct sock_filter step;

    /* The filter checks the architecture; x32 counts as another. */
    if (!filter || !program || seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_TRAP) < 0)
        errx(1, "cannot start a filter");
    for (size_t i = 0; i < spec->rule_count; i++)
        if (jail_rule_applies(&spec->rules[i], role, optional))
            add_rule(filter, SCMP_ACT_ALLOW, &spec->rules[i]);
    if (spec->failing_call)
        add_rule(filter, SCMP_ACT_ERRNO(EPERM), &(struct jail_rule){.call = spec->failing_call});
    if (seccomp_export_bpf(filter, fileno(program)) < 0 || fseek(program, 0, SEEK_SET) < 0)
        errx(1, "cannot export a filter");
    seccomp_release(filter);

    printf("static const struct sock_filter program_%u_%d[] = {\n", role, optional);
    if (spec->quiet_roles & BIT(role))
        skip_cache();
    while (fread(&step, sizeof(step), 1, program) == 1)
        print_step(step);
    puts("};");
    fclose(program);
}

int main(void)
{
    const struct jail_spec *spec = &JAIL_SPEC;

    puts("#include \"jail/jail_spec.h\"");
    for (unsigned role = 0; role < spec->role_count; role++) {
        print_program(spec, role, false);
        print_program(spec, role, true);
    }
    puts("#define PROGRAM(name) {ARRAY_SIZE(name), (struct sock_filter *)name}\n"
         "static const struct sock_fprog filters[][2] = {");
    for (unsigned role = 0; role < spec->role_count; role++)
        printf("    {PROGRAM(program_%u_0), PROGRAM(program_%u_1)},\n", role, role);
    puts("};\n"
         "extern const struct jail_spec " JAIL_NAME "_spec;\n"
         "const struct jail " JAIL_NAME " = {&" JAIL_NAME "_spec, filters};");
    return fflush(stdout) != 0 || ferror(stdout);
}
