"""Prints the table of bench-pod.sh from what it has measured, a JSON object for each runtime."""

import json
import statistics
import sys
from typing import Any

STEPS = {"Sandbox": ("pod", 0), "Create": ("container", 0), "Start": ("container", 1)}


def median_ms(benchmark: dict[str, Any], step: int) -> float:
    samples = [point["operationsDurationsNs"][step] for point in benchmark["datapoints"]]
    return float(statistics.median(samples)) / 1e6


def main() -> None:
    results = json.loads("[" + sys.stdin.read().replace('\n{"runtime"', ',{"runtime"') + "]")
    totals = {}
    print(f"{'virtual ms':10}", *(f"{name:>8}" for name in [*STEPS, "All", "Idle MiB"]))
    for result in results:
        times = [median_ms(result[kind], step) for kind, step in STEPS.values()]
        totals[result["runtime"]] = sum(times)
        figures = [*times, sum(times), result["idle_bytes"] / (1 << 20)]
        print(f"{result['runtime']:10}", *(f"{figure:8.1f}" for figure in figures))
    print(f"Thimble over runc: {totals['thimble'] / totals['runc']:.2f} (target: at most 1.5)")


main()
