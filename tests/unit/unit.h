/* What every unit test program shares: main(), a scratch directory and a few assertions. */
#pragma once

#include <check.h>
#include <string.h>

/* Each program defines this. Every test runs in its own process and its own empty directory. */
void unit_add_tests(TCase *tests);

#define assert_contains(text, part)                                                                \
    ck_assert_msg(strstr(text, part) != NULL, "\"%s\" is missing from \"%s\"", part, text)
