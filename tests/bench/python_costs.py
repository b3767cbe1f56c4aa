"""The measurements of bench-python.sh. Each prints its times in milliseconds, on one line."""

import asyncio
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

from thimble import AsyncSandbox, Sandbox  # type: ignore # Debian's mypy is too old for it.

COMMANDS = 20
STARTS = 3
FORKS = 8
IMPORT, USE = "import numpy as np", "int(np.arange(4).sum())"


def elapsed_ms(work: Callable[[], object]) -> float:
    """What the work returns is dropped, and so stopped, only after the clock has been read."""
    start_s = time.monotonic()
    _kept = work()
    return (time.monotonic() - start_s) * 1000


async def await_commands(name: str) -> float:
    async with await AsyncSandbox.connect(name) as box:
        for _ in ("untimed", "timed"):
            start_s = time.monotonic()
            for _ in range(COMMANDS):
                await box.run(["true"], check=True)
        return (time.monotonic() - start_s) * 1000 / COMMANDS


def commands(stopwatch: str) -> list[float]:
    """In C, blocking and awaited."""
    with Sandbox(jail="strict", cold=True) as box:

        def run_all() -> None:
            for _ in range(COMMANDS):
                box.run(["true"], check=True)

        in_c = float(subprocess.check_output([stopwatch, box.name, str(COMMANDS)]))
        run_all()
        return [in_c, elapsed_ms(run_all) / COMMANDS, asyncio.run(await_commands(box.name))]


def forks(image: str) -> list[float]:
    """A start with the import, a single fork, and one fork among several."""

    def use(boxes: list[Sandbox]) -> list[Sandbox]:
        for box in boxes:
            if (result := box.run_code(USE)).text != "6":
                sys.exit(result.traceback)
        return boxes

    def start() -> list[Sandbox]:
        box = Sandbox(rootfs=image, memory="256M", jail="strict")
        box.run_code(IMPORT)
        return use([box])

    (parent,) = start()
    cold = elapsed_ms(start)
    single = statistics.median(elapsed_ms(lambda: use(parent.fork())) for _ in range(STARTS))
    return [cold, single, elapsed_ms(lambda: use(parent.fork(FORKS))) / FORKS]


if __name__ == "__main__":
    measure = {"commands": commands, "forks": forks}[sys.argv[1]]
    print(*(f"{time_ms:.2f}" for time_ms in measure(sys.argv[2])))
