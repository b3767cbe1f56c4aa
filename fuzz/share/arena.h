/*
 * A real folder to share, with files that a guest must not read or change: beside it, hidden and
 * protected. Those that it must not read hold ARENA_SECRET.
 */
#pragma once

#include "host/common/path_rules.h"

#define ARENA_SECRET "k9!Zq#7w"

/* The rules that go with it. */
void arena_add_rules(struct path_rules *rules);

/* Makes it anew, and returns the shared folder's path. */
const char *arena_build(void);

/* Aborts if the guest has done what it never may. Then removes it. */
void arena_judge(void);
