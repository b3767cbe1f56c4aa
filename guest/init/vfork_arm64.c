#include "guest/init/vfork.h"

#include <sys/syscall.h>

long vfork_with(const struct clone_args *arguments, void (*run)(void *argument), void *argument)
{
    register long result __asm__("x0") = (long)arguments;
    register long size_bytes __asm__("x1") = sizeof(*arguments);
    register long number __asm__("x8") = SYS_clone3;

    /* The child never comes back to this frame. */
    __asm__ volatile("svc #0\n"
                     "cbnz x0, 1f\n"
                     "mov x0, %[argument]\n"
                     "blr %[run]\n"
                     "brk #0\n"
                     "1:"
                     : "+&r"(result)
                     : "r"(size_bytes), "r"(number), [run] "r"(run), [argument] "r"(argument)
                     : "cc", "memory");
    return result;
}
