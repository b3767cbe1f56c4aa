#include "tools/bench/benchmark_kinds.h"

const struct benchmark_kind benchmark_kinds[BENCHMARKS] = {
    [BENCHMARK_BOOT] = {"boot", "Exec to init's first line"},
    [BENCHMARK_RESTORE] = {"restore", "Exec to the clone's first reply"},
    [BENCHMARK_FIRST_INSTRUCTION] = {"first-instruction", "Exec to the guest's first instructions"},
    [BENCHMARK_RUN] = {"run", "Exec of thimble until every new guest has run a command"},
    [BENCHMARK_WORKLOAD] = {"workload", "The workload, in a guest that has just started"},
};

const struct start_kind start_kinds[STARTS] = {
    [START_COLD] = {"cold", "Cold boot", "boot", "the kernel boots"},
    [START_TEMPLATE] = {"template", "Template", "template", "a cached template is restored"},
    [START_CLONE] = {"clone", "Clone", "snapshot", "a snapshot is restored"},
    [START_FORK] = {"fork", "Fork", "fork", "a running guest is copied"},
};
