"""What rig.py needs of an emulated machine, and what the two emulators' modules share."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

Parts = dict[str, Path]  # what parts.sh prints


@dataclass
class Machine:
    from_agent: int
    to_agent: int
    set_up_steps: list[list[str]]  # commands to run in it first


def common_kernel_arguments() -> str:
    return (
        "quiet panic=-1 mitigations=off nowatchdog cryptomgr.notests init_on_alloc=0 audit=0"
        " lsm=landlock,yama rcupdate.rcu_cpu_stall_suppress=1"
    ) + (" noxsave" if os.environ.get("THIMBLE_RIG_HOST") == "noxsave" else "")


@contextlib.contextmanager
def emulator(command: list[str], fds: list[int], log: IO[bytes]) -> Iterator[None]:
    """Runs the emulator until the block ends, or this process."""
    process = subprocess.Popen(
        ["setpriv", "--pdeathsig", "KILL", *command],
        pass_fds=fds,
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        start_new_session=True,
    )
    try:
        yield
    finally:
        process.kill()
        process.wait()
