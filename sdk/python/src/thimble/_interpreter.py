"""Runs in the guest, on its Python 3.7 or later: keeps the variables of run_code().

Each connection brings one request as JSON, and gets one answer. If it is closed early, the code is
interrupted.
"""

# ruff: noqa: E402

from __future__ import annotations

import sys

# The working directory leads the path, and a file there, such as select.py, must not break this.
CODES_PATH, sys.path = sys.path, [folder for folder in sys.path if folder]

import ast
import base64
import contextlib
import fcntl
import io
import json
import linecache
import os
import select
import signal
import socket
import struct
import threading
import traceback
import types
from typing import Any

LIMIT_BYTES = 1 << 20
FIGURES_LIMIT_BYTES = 16 << 20


def is_open(fd: int) -> bool:
    with contextlib.suppress(OSError):
        return bool(os.fstat(fd))
    return False


class Capture:
    """Keeps the first of all that is written to a descriptor, also by other processes."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream
        self.kept = bytearray()
        self.lock = threading.Lock()
        self.fd = stream.fileno()
        self.source, self.sink = os.pipe()
        os.dup2(self.sink, self.fd)
        stream.reconfigure(line_buffering=True)  # Keeps the order with a child's output.
        os.set_blocking(self.source, False)
        threading.Thread(target=self.follow, daemon=True).start()

    def drain(self) -> None:
        with self.lock, contextlib.suppress(BlockingIOError):
            self.kept += os.read(self.source, LIMIT_BYTES)[: LIMIT_BYTES + 1 - len(self.kept)]

    def follow(self) -> None:
        while select.select([self.source], [], []):
            self.drain()

    def take(self) -> bytes:
        if not is_open(self.fd):  # Or the next connection would get its number, and the output.
            os.dup2(self.sink, self.fd)
        with contextlib.suppress(ValueError, OSError):  # The code has closed it.
            self.stream.flush()
        self.drain()
        with self.lock:
            taken, self.kept = self.kept, bytearray()
        return bytes(taken)


def reseed() -> None:
    for name in ("random", "numpy.random"):
        with contextlib.suppress(KeyError, AttributeError, TypeError):  # It may be the code's own.
            sys.modules[name].seed()


def take_figures() -> list[str]:
    pyplot = sys.modules.get("matplotlib.pyplot")
    figures = []
    for number in pyplot.get_fignums() if pyplot else []:
        assert pyplot
        image = io.BytesIO()
        try:
            pyplot.figure(number).savefig(image, format="png")
        finally:
            pyplot.close(number)
        figures.append(base64.b64encode(image.getvalue()).decode())
    return figures


def evaluate(code: str, name: str, variables: dict[str, Any]) -> str | None:
    linecache.cache[name] = (len(code), None, code.splitlines(True), name)
    tree = ast.parse(code, name)
    last = tree.body[-1] if tree.body else None
    if isinstance(last, ast.Expr):
        tree.body.pop()
    exec(compile(tree, name, "exec", dont_inherit=True), variables)
    if not isinstance(last, ast.Expr):
        return None
    value = eval(compile(ast.Expression(last.value), name, "eval", dont_inherit=True), variables)
    return None if value is None else repr(value)


def describe(error: BaseException) -> str:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


class Interpreter:
    def __init__(self) -> None:
        self.captures = [Capture(sys.stdout), Capture(sys.stderr)]
        # So that pickle finds the code's classes. Our own module must stay alive.
        self.modules = (sys.modules["__main__"], types.ModuleType("__main__"))
        sys.modules["__main__"] = self.modules[1]
        self.sandbox = ""
        self.count = 0
        self.pid = os.getpid()
        self.caller: socket.socket | None = None
        signal.signal(signal.SIGIO, self.interrupt_if_deserted)

    def interrupt_if_deserted(self, *_: object) -> None:
        poller = select.poll()
        if self.caller:
            poller.register(self.caller, 0)
            if poller.poll(0):
                self.caller = None
                raise KeyboardInterrupt

    def run(self, connection: socket.socket, code: str) -> dict[str, Any]:
        answer: dict[str, Any] = {"text": None, "traceback": None, "figures": []}
        self.count += 1
        fcntl.fcntl(connection, fcntl.F_SETOWN, self.pid)
        fcntl.fcntl(connection, fcntl.F_SETFL, os.O_ASYNC)
        try:
            try:
                self.caller = connection
                self.interrupt_if_deserted()
                answer["text"] = evaluate(code, f"<code {self.count}>", vars(self.modules[1]))
            finally:
                self.caller = None
                if os.getpid() != self.pid:
                    os._exit(0)
                answer["figures"] = take_figures()
        except BaseException as error:
            answer["traceback"] = describe(error)
        return answer

    def serve(self, connection: socket.socket) -> None:
        peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
        if struct.unpack("3i", peer)[1] != os.getuid():
            return
        request = json.loads(b"".join(iter(lambda: connection.recv(LIMIT_BYTES), b"")))
        if request["sandbox"] != self.sandbox:
            self.sandbox = request["sandbox"]
            reseed()
        answer = self.run(connection, request["code"])
        outputs = [capture.take() for capture in self.captures]
        answer["stdout"], answer["stderr"] = (data.decode(errors="replace") for data in outputs)
        answer["truncated"] = any(len(data) > LIMIT_BYTES for data in outputs)
        for key in ("stdout", "stderr", "text", "traceback"):
            if answer[key] and len(answer[key]) > LIMIT_BYTES:
                answer.update({key: answer[key][:LIMIT_BYTES], "truncated": True})
        while sum(map(len, answer["figures"])) > FIGURES_LIMIT_BYTES:
            answer.update(figures=answer["figures"][:-1], truncated=True)
        connection.sendall(json.dumps(answer).encode())
        connection.shutdown(socket.SHUT_WR)  # A process that the code forked has a copy.


def main() -> None:
    os.environ.setdefault("MPLBACKEND", "Agg")
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("\0" + sys.argv.pop())
    listener.listen(socket.SOMAXCONN)
    print("ready", flush=True)
    interpreter = Interpreter()
    sys.path = CODES_PATH
    while True:
        with listener.accept()[0] as connection, contextlib.suppress(OSError, ValueError):
            interpreter.serve(connection)


if __name__ == "__main__":
    main()
