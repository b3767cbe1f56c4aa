#!/usr/bin/env python3
"""Warms one guest, then gives each of three tasks its own clone of it, from three threads.

Usage: clones.py [PATH-OF-libthimble.so.0]
"""

import ctypes
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from typing import Any, Self

EVENT_STDOUT, EVENT_EXIT = 1, 4
Message = ctypes.c_char * 1024


class Error(ctypes.Structure):
    _fields_ = [("code", c_int), ("message", Message)]


class Status(ctypes.Structure):
    _fields_ = [("code", c_int), ("signal", c_int), ("timed_out", c_int), ("message", Message)]


lib = ctypes.CDLL(sys.argv[1] if len(sys.argv) > 1 else "libthimble.so.0")


def call(name: str, *arguments: Any) -> int:
    """Calls a function that returns a number."""
    error = Error()
    result: int = lib[f"thimble_{name}"](*arguments, byref(error))
    if result < 0:
        raise RuntimeError(error.message.decode())
    return result


def make(name: str, *arguments: Any) -> c_void_p:
    """Calls a function that returns a handle."""
    error, function = Error(), lib[f"thimble_{name}"]
    function.restype = c_void_p
    if not (handle := function(*arguments, byref(error))):
        raise RuntimeError(error.message.decode())
    return c_void_p(handle)


class Guest:
    def __init__(self, options: dict[str, str]) -> None:
        config = make("config_new")
        try:
            for name, value in options.items():
                call("config_set", config, name.encode(), value.encode())
            self.handle = make("start", config, 0)
        finally:
            lib.thimble_config_free(config)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        lib.thimble_close(self.handle)

    def run(self, *argv: str) -> tuple[int, bytes]:
        """Returns the command's status and stdout."""
        command = make("command_new", (c_char_p * (len(argv) + 1))(*map(str.encode, argv), None))
        try:
            process = make("exec", self.handle, command)
        finally:
            lib.thimble_command_free(command)

        output, status = bytearray(), Status()
        buffer, length = ctypes.create_string_buffer(65536), c_size_t()
        read = (process, buffer, c_size_t(len(buffer)), byref(length), -1)
        try:
            while (event := call("process_read", *read)) != EVENT_EXIT:
                if event == EVENT_STDOUT:
                    output += buffer.raw[: length.value]
            call("process_status", process, byref(status))
        finally:
            lib.thimble_process_close(process)
        return status.code, bytes(output)

    def snapshot(self, directory: str) -> None:
        call("snapshot", self.handle, directory.encode(), 0)


def run_task(snapshot: str, task: str) -> str:
    with Guest({"from": snapshot, "env": f"TASK={task}", "timeout": "5m"}) as clone:
        code, output = clone.run("sh", "-c", 'echo "$TASK" >>/log && xargs </log')
    return f"{code}: {output.decode().strip()}"


def main() -> None:
    with tempfile.TemporaryDirectory() as snapshot:
        with Guest({"memory": "128M"}) as guest:
            guest.run("sh", "-c", "echo warmed >/log")
            guest.snapshot(snapshot)
        with ThreadPoolExecutor() as pool:
            print(*pool.map(run_task, [snapshot] * 3, ["one", "two", "three"]), sep="\n")


if __name__ == "__main__":
    main()
