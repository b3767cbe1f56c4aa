"""Restores whose memory another process serves: the Uffd back end.

$THIMBLE_TEST_PAGE_HANDLER may name another handler, which takes a socket and a memory file.
"""

import json
import os
import signal
import socket
from mmap import PAGESIZE

import pytest

from harness.api import boot_and_serve, serve, unix_connect
from harness.lab import is_listening
from harness.paths import ARCH, ROOT
from harness.process import AS_TESTER, PATIENCE_S, wait_until
from harness.tiny_kernel import HALT, tiny_kernel

HANDLER = os.environ.get("THIMBLE_TEST_PAGE_HANDLER", ROOT / "docs/examples/page_handler.py")
GONE = "the page fault handler has ended"
MIB, GIB = 1 << 20, 1 << 30


def save(lab, api):
    directory = lab.path("saved")
    api.patch("/vm", state="Paused")
    api.put("/snapshot/create", snapshot_dir=directory)
    return directory


def save_tiny(lab, memory):
    return save(lab, serve(lab, "--kernel", tiny_kernel(lab, HALT), "--memory", memory)[1])


@pytest.fixture(scope="module")
def tiny(module_lab):
    return save_tiny(module_lab, 4)


@pytest.fixture(scope="module")
def linux(module_lab):
    guest, api = boot_and_serve(module_lab, "--memory", 64, "--cpus", 2)
    guest.run(f"probe send file:/data 7 {MIB}")
    return save(module_lab, api)


def start_handler(lab, memory):
    path = lab.path("pages")
    handler = lab.spawn(HANDLER, path, memory)
    wait_until(lambda: is_listening(path), "the handler's socket")
    return handler, path


def load(saved, path, **more):
    backend = {"backend_type": "Uffd", "backend_path": str(path)}
    return {"snapshot_path": str(saved / "state"), "mem_backend": backend, **more}


def test_a_guest_runs_from_a_handler_and_ends_with_it(lab, linux):
    handler, path = start_handler(lab, linux / "memory")
    guest, api = serve(lab)
    api.put("/snapshot/load", **load(linux, path, resume_vm=True))
    guest.run(f"probe receive file:/data 7 {MIB}")
    assert "Seccomp:\t2" in (guest.threads()["uffd"] / "status").read_text()
    handler.send_signal(signal.SIGKILL)
    assert guest.ending() == (1, "error")
    assert GONE in guest.stderr.text


@pytest.mark.parametrize("by_api", [True, False])
def test_the_surface_has_the_thread_that_watches_the_handler(lab, thimble, tiny, by_api):
    _, path = start_handler(lab, tiny / "memory")
    if by_api:
        guest, api = serve(lab)
        api.put("/snapshot/load", **load(tiny, path))
    else:
        (config := lab.path("config.json")).write_text(json.dumps({"restore": load(tiny, path)}))
        guest = lab.monitor("--config-file", config)
        assert "the page fault handler to end" in thimble(
            "surface", "--html", "--config-file", config
        )
    guest.wait_event("start")
    checks = json.loads(thimble("surface", "--json", "--pid", guest.pid))["checks"]
    verdicts = {check["aspect"]: check["verdict"] for check in checks if check["subject"] == "uffd"}
    assert (verdicts["filter"], verdicts["descriptors"]) == ("agrees", "agrees")


def test_a_later_snapshot_has_the_pages_that_were_never_asked_for(lab, tiny):
    memory, mark = lab.path("memory"), b"never touched"
    memory.write_bytes((tiny / "memory").read_bytes()[: -len(mark)] + mark)
    _, path = start_handler(lab, memory)
    config = lab.path("config.json")
    config.write_text(json.dumps({"restore": load(tiny, path)}))
    guest, api = serve(lab, "--config-file", config)
    assert (save(lab, api) / "memory").read_bytes().endswith(mark)
    guest.send_signal(signal.SIGTERM)
    assert guest.ending() == (0, "stopped")


def test_a_handler_may_close_its_connection_and_go_on(lab):
    """The test takes the greeting, and passes it on to a real handler."""
    saved, front = save_tiny(lab, "3076M"), lab.path("front")
    _, path = start_handler(lab, saved / "memory")
    _, api = serve(lab)
    with socket.create_server(str(front), family=socket.AF_UNIX) as listener:
        listener.settimeout(PATIENCE_S)
        api.request("PUT", "/snapshot/load", json.dumps(load(saved, front, resume_vm=True)))
        with listener.accept()[0] as connection:
            greeting, fds, _, _ = socket.recv_fds(connection, 1024, 1)
    with unix_connect(path) as onward:
        socket.send_fds(onward, [greeting], fds)
        os.close(*fds)
        answer = api.getresponse()
        assert (answer.status, answer.read()) == (204, b"")
        assert api.get("/")["state"] == "Running"

    regions = json.loads(greeting)
    parts = [(0, 3 * GIB), (3 * GIB, 4 * MIB)] if ARCH == "x86_64" else [(0, 3076 * MIB)]
    assert [(region["offset"], region["size"]) for region in regions] == parts
    assert regions[0]["page_size"] == regions[0]["page_size_kib"] == PAGESIZE


def test_a_handler_that_dies_before_the_first_page_ends_the_monitor(lab, tiny):
    handler, path = start_handler(lab, tiny / "memory")
    handler.send_signal(signal.SIGSTOP)
    guest, api = serve(lab)
    api.request("PUT", "/snapshot/load", json.dumps(load(tiny, path)))
    waits_in = guest.threads()["control"] / "wchan"
    wait_until(lambda: waits_in.read_text() == "handle_userfault", "the first fault")
    handler.send_signal(signal.SIGKILL)
    assert guest.wait() == 1
    assert GONE in guest.stderr.text


def test_a_load_can_be_tried_again_until_a_handler_has_answered(lab, tiny):
    guest, api = serve(lab)
    message = api.refusal("PUT", "/snapshot/load", **load(tiny, lab.path("nobody")))
    assert "cannot connect to" in message
    api.put("/snapshot/load", snapshot_dir=tiny)
    assert "uffd" not in guest.threads()


def test_memory_of_another_snapshot_is_refused(lab, linux):
    _, path = start_handler(lab, lab.disk(64 * MIB))
    guest, api = serve(lab)
    message = api.refusal("PUT", "/snapshot/load", **load(linux, path))
    assert "serves the memory of another snapshot" in message
    assert guest.wait() == 152


def test_a_user_who_may_not_use_userfaultfd_is_told_how(lab, tiny):
    saved = lab.path("readable")
    saved.mkdir()
    (saved / "state").write_bytes((tiny / "state").read_bytes())
    _, api = serve(lab, **AS_TESTER)
    message = api.refusal("PUT", "/snapshot/load", **load(saved, lab.path("unused")))
    assert "/dev/userfaultfd" in message
