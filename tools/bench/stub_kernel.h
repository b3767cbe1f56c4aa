/* The guest of `bench first-instruction`: it prints INIT_FIRST_LINE, and resets the machine. */
#pragma once

#include "tools/bench/plan.h"

/* Writes it into `directory`, and fills in `kernel`. */
int stub_kernel_write(const char *directory, struct bench_kernel *kernel, struct error *err);
