#include "guest/init/vfork.h"

#include <sys/syscall.h>

long vfork_with(const struct clone_args *arguments, void (*run)(void *argument), void *argument)
{
    long result = SYS_clone3;

    /* The child steps past the red zone, and never comes back to this frame. */
    __asm__ volatile("syscall\n"
                     "test %%rax, %%rax\n"
                     "jnz 1f\n"
                     "sub $128, %%rsp\n"
                     "and $-16, %%rsp\n"
                     "mov %%rdx, %%rdi\n"
                     "call *%%rbx\n"
                     "ud2\n"
                     "1:"
                     : "+a"(result)
                     : "D"(arguments), "S"(sizeof(*arguments)), "b"(run), "d"(argument)
                     : "rcx", "r11", "cc", "memory");
    return result;
}
