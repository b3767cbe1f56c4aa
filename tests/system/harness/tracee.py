"""Plays a broken monitor: makes one of its threads call the kernel, and reads its filter."""

import ctypes
import errno
import functools
import os
import re
import signal
import struct
from pathlib import Path

DETACH, GETREGS, SETREGS, CONTINUE, TO_SYSCALL = 17, 12, 13, 7, 24
SEIZE, INTERRUPT, GET_FILTER = 0x4206, 0x4207, 0x420C
SUSPEND_SECCOMP = 1 << 21
WAIT_ALL = 0x40000000

# Places in user_regs_struct.
RAX, ORIG_RAX, RIP, RSP = 10, 15, 16, 19
ARGUMENTS = [14, 13, 12, 7, 9, 8]
SYSCALL_INSTRUCTION_BYTES = 2

AUDIT_X86_64, AUDIT_I386, X32_BIT = 0xC000003E, 0x40000003, 0x40000000
ALLOW = 0x7FFF0000

Registers = ctypes.c_long * 27
_libc = ctypes.CDLL(None, use_errno=True)


@functools.cache
def call_numbers():
    header = Path("/usr/include/x86_64-linux-gnu/asm/unistd_64.h").read_text()
    return {name: int(number) for name, number in re.findall(r"__NR_(\w+) (\d+)", header)}


class Tracee:
    """A thread, stopped inside a system call. Use it in a `with`."""

    def __init__(self, task, filtered=True):
        self.tid = int(task.name)
        self.saved = Registers()
        self._ptrace(SEIZE, 0, 0 if filtered else SUSPEND_SECCOMP)
        while True:
            self._ptrace(INTERRUPT)
            os.waitpid(self.tid, WAIT_ALL)
            self._ptrace(GETREGS, 0, ctypes.addressof(self.saved))
            if self.saved[ORIG_RAX] >= 0:
                return
            self._ptrace(CONTINUE)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._ptrace(SETREGS, 0, ctypes.addressof(self.saved))
        self._ptrace(DETACH)

    def _ptrace(self, *arguments):
        request, address, data = (*arguments, 0, 0)[:3]
        result = _libc.ptrace(request, self.tid, ctypes.c_long(address), ctypes.c_long(data))
        assert result >= 0, f"ptrace {request:#x}: {os.strerror(ctypes.get_errno())}"
        return result

    def _aim(self, name, arguments):
        """Registers that make the call. Strings and bytes are put on the thread's stack."""
        registers = Registers(*self.saved)
        registers[RIP] -= SYSCALL_INSTRUCTION_BYTES
        registers[ORIG_RAX] = -1
        registers[RAX] = call_numbers().get(name, name)
        for index, value in enumerate(arguments):
            if not isinstance(value, int):
                data = value if isinstance(value, bytes) else os.fsencode(value) + b"\0"
                address = self.saved[RSP] - 512 * (index + 1)
                with open(f"/proc/{self.tid}/mem", "wb", buffering=0) as memory:
                    os.pwrite(memory.fileno(), data, address)
            registers[ARGUMENTS[index]] = value if isinstance(value, int) else address
        return registers

    def call(self, name, *arguments):
        """Makes a call that the filter does not stop. Returns its result, or an errno's name."""
        registers = self._aim(name, arguments)
        self._ptrace(SETREGS, 0, ctypes.addressof(registers))
        for _ in ("entry", "exit"):
            self._ptrace(TO_SYSCALL)
            os.waitpid(self.tid, WAIT_ALL)
        self._ptrace(GETREGS, 0, ctypes.addressof(registers))
        return registers[RAX] if registers[RAX] >= 0 else errno.errorcode[-registers[RAX]]

    def call_on_leaving(self, name, *arguments):
        self.saved = self._aim(name, arguments)

    def kill_before(self, name, nth):
        """Lets the thread run, and kills the process as it enters that call for the nth time."""
        registers = Registers()
        while nth:
            self._ptrace(TO_SYSCALL)
            os.waitpid(self.tid, WAIT_ALL)
            self._ptrace(GETREGS, 0, ctypes.addressof(registers))
            nth -= (registers[ORIG_RAX], registers[RAX]) == (call_numbers()[name], -errno.ENOSYS)
        os.kill(self.tid, signal.SIGKILL)

    def filter(self):
        """The thread's newest filter, as (code, if_true, if_false, k) steps."""
        program = ctypes.create_string_buffer(8 * self._ptrace(GET_FILTER))
        self._ptrace(GET_FILTER, 0, ctypes.addressof(program))
        return list(struct.iter_unpack("HBBI", program.raw))


def may_allow(program, number, architecture=AUDIT_X86_64, at=0, value=None):
    """Whether a filter allows a call for some arguments. `value` is None where it is unknown."""
    while True:
        code, if_true, if_false, k = program[at]
        at += 1
        if code == 0x06:
            return k == ALLOW
        if code == 0x20:
            value = {0: number, 4: architecture}.get(k)
        elif code == 0x05:
            at += k
        elif value is None:
            ways = (at + if_true, at + if_false)
            return any(may_allow(program, number, architecture, way) for way in ways)
        else:
            at += (
                if_true if {0x15: value == k, 0x25: value > k, 0x35: value >= k}[code] else if_false
            )


def allowed_calls(program):
    names = {number: name for name, number in call_numbers().items()}
    return {names.get(number, number) for number in range(600) if may_allow(program, number)}
