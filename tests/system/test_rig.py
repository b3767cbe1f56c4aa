"""The rig's ways around faults of its emulator."""

import os

import pytest

from harness.tiny_kernel import start_tiny

# fnstenv 0x1000; 1: fldenv 0x1000; jmp 1b
LOAD_X87_STATE = b"\xd9\x34\x25\x00\x10\x00\x00\xd9\x24\x25\x00\x10\x00\x00\xeb\xf7"


def on_cpu(number):
    return {"preexec_fn": lambda: os.sched_setaffinity(0, {number})}


@pytest.mark.x86_64
def test_a_guest_boots_while_another_cpu_loads_x87_state(lab):
    cpus = os.sched_getaffinity(0)
    neighbour = start_tiny(lab, LOAD_X87_STATE, **on_cpu(max(cpus)))
    neighbour.wait_event("start")
    lab.boot(**on_cpu(min(cpus))).power_off()
    assert neighbour.running
