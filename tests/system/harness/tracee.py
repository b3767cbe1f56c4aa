"""Plays a broken monitor: makes one of its threads call the kernel, and reads its filter."""

import ctypes
import errno
import functools
import os
import signal
import struct

from harness.paths import ARCH

DETACH, CONTINUE, TO_SYSCALL = 17, 7, 24
GET_REGISTERS, SET_REGISTERS, SEIZE, INTERRUPT = 0x4204, 0x4205, 0x4206, 0x4207
GET_FILTER, GET_CALL = 0x420C, 0x420E
GENERAL_REGISTERS, CALL_ENTRY = 1, 1
SUSPEND_SECCOMP, MARK_CALLS = 1 << 21, 1
WAIT_ALL = 0x40000000
ALLOW = 0x7FFF0000

# Places in user_regs_struct, and the architecture and its 32-bit forerunner as seccomp names them.
if ARCH == "x86_64":
    NUMBER, RESULT, PC, SP, ORIG_RAX = 10, 10, 16, 19, 15
    ARGUMENTS = [14, 13, 12, 7, 9, 8]
    Registers = ctypes.c_long * 27
    CALL_INSTRUCTION = b"\x0f\x05"
    AUDIT_NATIVE, AUDIT_32_BIT = 0xC000003E, 0x40000003
else:
    NUMBER, RESULT, PC, SP = 8, 0, 32, 31
    ARGUMENTS = range(6)
    Registers = ctypes.c_long * 34
    CALL_INSTRUCTION = b"\x01\x00\x00\xd4"
    AUDIT_NATIVE, AUDIT_32_BIT = 0xC00000B7, 0x40000028
X32_BIT = 0x40000000

_libc = ctypes.CDLL(None, use_errno=True)


@functools.cache
def call_numbers():
    name_of = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_num_arch
    name_of.restype = ctypes.c_char_p
    return {name.decode(): number for number in range(600) if (name := name_of(0, number))}


class Tracee:
    """A thread, stopped inside a system call. Use it in a `with`."""

    def __init__(self, task, filtered=True):
        self.tid = int(task.name)
        self.saved = Registers()
        self._ptrace(SEIZE, 0, MARK_CALLS | (0 if filtered else SUSPEND_SECCOMP))
        while True:
            self._ptrace(INTERRUPT)
            os.waitpid(self.tid, WAIT_ALL)
            self._transfer(GET_REGISTERS, self.saved)
            self.call_address = self._find_call()
            if self.call_address:
                return
            self._ptrace(CONTINUE)

    def _find_call(self):
        """Of a call that is to be restarted, arm64 has already stepped back to the instruction."""
        length = len(CALL_INSTRUCTION)
        start = self.saved[PC] - length
        with open(f"/proc/{self.tid}/mem", "rb", buffering=0) as memory:
            offset = os.pread(memory.fileno(), 2 * length, start).find(CALL_INSTRUCTION)
        return start + offset if offset in (0, length) else None

    def _transfer(self, request, registers):
        vector = (ctypes.c_long * 2)(ctypes.addressof(registers), ctypes.sizeof(registers))
        self._ptrace(request, GENERAL_REGISTERS, ctypes.addressof(vector))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._transfer(SET_REGISTERS, self.saved)
        self._ptrace(DETACH)

    def _ptrace(self, *arguments):
        request, address, data = (*arguments, 0, 0)[:3]
        result = _libc.ptrace(request, self.tid, ctypes.c_long(address), ctypes.c_long(data))
        assert result >= 0, f"ptrace {request:#x}: {os.strerror(ctypes.get_errno())}"
        return result

    def _aim(self, name, arguments):
        """Registers that make the call. Strings and bytes are put on the thread's stack."""
        registers = Registers(*self.saved)
        registers[PC] = self.call_address
        if ARCH == "x86_64":
            registers[ORIG_RAX] = -1
        registers[NUMBER] = call_numbers().get(name, name)
        for index, value in enumerate(arguments):
            if not isinstance(value, int):
                data = value if isinstance(value, bytes) else os.fsencode(value) + b"\0"
                address = self.saved[SP] - 512 * (index + 1)
                with open(f"/proc/{self.tid}/mem", "wb", buffering=0) as memory:
                    os.pwrite(memory.fileno(), data, address)
            registers[ARGUMENTS[index]] = value if isinstance(value, int) else address
        return registers

    def call(self, name, *arguments):
        """Makes a call that the filter does not stop. Returns its result, or an errno's name."""
        registers = self._aim(name, arguments)
        self._transfer(SET_REGISTERS, registers)
        for _ in ("entry", "exit"):
            self._ptrace(TO_SYSCALL)
            os.waitpid(self.tid, WAIT_ALL)
        self._transfer(GET_REGISTERS, registers)
        return registers[RESULT] if registers[RESULT] >= 0 else errno.errorcode[-registers[RESULT]]

    def call_on_leaving(self, name, *arguments):
        self.saved = self._aim(name, arguments)

    def kill_before(self, name, nth):
        """Lets the thread run, and kills the process as it enters that call for the nth time."""
        call = ctypes.create_string_buffer(32)
        while nth:
            self._ptrace(TO_SYSCALL)
            os.waitpid(self.tid, WAIT_ALL)
            self._ptrace(GET_CALL, len(call), ctypes.addressof(call))
            nth -= struct.unpack("B23xQ", call) == (CALL_ENTRY, call_numbers()[name])
        os.kill(self.tid, signal.SIGKILL)

    def filter(self):
        """The thread's newest filter, as (code, if_true, if_false, k) steps."""
        program = ctypes.create_string_buffer(8 * self._ptrace(GET_FILTER))
        self._ptrace(GET_FILTER, 0, ctypes.addressof(program))
        return list(struct.iter_unpack("HBBI", program.raw))


def may_allow(program, number, architecture=AUDIT_NATIVE, at=0, value=None):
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
