/*
 * vfork() with the arguments of clone3(), which the C library lacks. Only that call starts a child
 * inside a cgroup; to move one in afterwards waits milliseconds for an RCU grace period.
 */
#pragma once

#include <linux/sched.h>

/*
 * Runs `run` in a child on the caller's stack; it must execute a program or exit. `arguments` has
 * CLONE_VM and CLONE_VFORK. Returns the child's ID, or a negated errno.
 */
long vfork_with(const struct clone_args *arguments, void (*run)(void *argument), void *argument);
