/* For writing and entering the jail of a helper, which has one thread and so one role. */
#pragma once

#include "jail/jail.h"
#include "jail/jail_thread.h"

#include <assert.h>
#include <sys/mman.h>

/* clang-format off */
#define JAIL_SOLE_ROLE 1U
#define JAIL_ARG_WITHOUT(index, bits) {index, 0, "without " #bits, bits}
#define JAIL_CALL(...) {JAIL_SOLE_ROLE, __VA_ARGS__}
#define JAIL_CAPABILITY(name, reason) {name, #name, reason}

#ifdef JAIL_SANITIZED
#define JAIL_SANITIZER_CALLS \
    JAIL_CALL("madvise", "the sanitizers"), JAIL_CALL("sigaltstack", "the sanitizers"), \
    JAIL_CALL("getpid", "the sanitizers"), JAIL_CALL("gettid", "the sanitizers"), \
    JAIL_CALL("write", "the sanitizers", {JAIL_ARG(0, STDERR_FILENO)}),
#else
#define JAIL_SANITIZER_CALLS
#endif

/* What the C library needs in a program that goes on allocating. */
#define JAIL_HEAP_CALLS JAIL_SANITIZER_CALLS \
    JAIL_CALL("brk", "allocate memory"), \
    JAIL_CALL("mmap", "allocate memory", {JAIL_ARG_WITHOUT(2, PROT_EXEC)}), \
    JAIL_CALL("munmap", "free memory")
/* clang-format on */

/* For a jail without namespaces, or with `before_root`. The descriptor stays the caller's. */
static inline void view_add_open(struct view *view, const struct jail_directory *kind, int fd)
{
    assert(view->count < VIEW_DIRS_MAX);
    view->dirs[view->count++] = (struct view_dir){kind, .fd = fd};
}

/* jail_enter(), and then the filter. */
static inline int jail_enter_alone(const struct jail *jail, const struct jail_site *site,
                                   struct jail_outcome *outcome, struct error *err)
{
    return jail_enter(jail, site, outcome, err) < 0 ? -1 : jail_install_filter(jail, 0, false, err);
}
