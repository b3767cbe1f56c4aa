/* Makes configurations as the monitor does. */
#pragma once

#include "tests/unit/unit.h"
#include "vmm/config/config.h"

/* What the last call that failed has said. */
extern struct error failure;

/* Runs a command line with a NULL at its end. Returns NULL if it is refused. */
struct config *config_of(const char *const *words);
#define FLAGS(...) config_of((const char *[]){"thimble-vmm", __VA_ARGS__, NULL})

/* Writes a file. Apostrophes become double quotes, which keeps JSON readable in C. */
const char *json_file(const char *text);

#define assert_refused(config, expected_kind, part)                                                \
    do {                                                                                           \
        ck_assert_msg(!(config), "accepted, instead of \"%s\"", part);                             \
        assert_contains(failure.message, part);                                                    \
        ck_assert_int_eq(failure.kind, expected_kind);                                             \
    } while (0)

/* Fails the test, with the refusal's message, if `config` is NULL. */
struct config *accepted(struct config *config);
