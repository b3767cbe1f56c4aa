/* Run by the build: prints the definition of call_names.h as C. */
#include "base/util.h"
#include "jail/call_names.h"

#include <seccomp.h>
#include <stdio.h>

int main(void)
{
    puts("#include \"jail/call_names.h\"\n"
         "const char jail_call_names[JAIL_CALL_NAMES][JAIL_CALL_NAME_BYTES] = {");
    for (int number = 0; number < JAIL_CALL_NAMES; number++) {
        AUTO_FREE char *name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, number);

        printf("    \"%.*s\",\n", JAIL_CALL_NAME_BYTES - 1, name ?: "");
    }
    puts("};");
    return fflush(stdout) != 0 || ferror(stdout);
}
