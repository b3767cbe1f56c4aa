/* The host's processor, as container images name it. Each architecture has a file of its own. */
#pragma once

/* Such as "amd64". */
extern const char cpu_architecture[];

/* Its variants, each of which needs more than the one before. The list ends with NULL. */
extern const char *const cpu_variants[];

/* How many of those this processor runs: one or more. */
int cpu_variant_count(void);
