"""containerd, Docker and Podman, as Debian builds them, with thimble-runtime."""

import fcntl
import json
import os
import termios
import urllib.request
from pathlib import Path

import pytest

from harness.engines import (
    Client,
    Containerd,
    install,
    install_iptables,
    start_docker,
    start_podman,
)
from harness.paths import KERNEL
from harness.pods import RUNTIME, assert_no_guest_is_left, bind, busybox_root, configuration
from harness.process import PATIENCE_S, Output, run, wait_until
from harness.terminal import Terminal

ANSWERER = 'uname -r; cat /v/page; read -r line; echo "$line" >/v/answer; exit 5'
SERVER = "httpd -h /v; trap 'exit 3' TERM; echo ready; sleep 1000 & wait"


@pytest.fixture(scope="module")
def root(module_lab):
    return busybox_root(module_lab)


@pytest.fixture(scope="module")
def ctr(module_lab, containerd_tree):
    install(module_lab, containerd_tree)
    Containerd(module_lab).start()
    return Client(module_lab, "ctr")


@pytest.fixture
def volume(lab):
    path = lab.path("volume")
    path.mkdir()
    (path / "page").write_text("from the host\n")
    return path


def ctr_run(root, *flags):
    return ["run", "--runc-binary", RUNTIME, "--env", "PATH=/bin", *flags, "--rootfs", root]


def converse(lab, client, *arguments):
    """Runs a shell on a terminal."""
    terminal = Terminal(lab)
    terminal.resize(31, 97)
    screen = Output(os.dup(terminal.master))
    process = client.spawn(
        *arguments,
        "sh",
        **terminal.streams,
        stderr=terminal.slave,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    screen.wait_for("/ #")
    os.write(terminal.master, b'until [ "$(stty size)" = "31 97" ]; do :; done; tty; uname -r\r')
    screen.wait_for(r"/dev/pts/\d+\s+\S+-thimble")
    os.write(terminal.master, b"exit 6\r")
    assert process.wait() == 6


def expect_an_answer(ctr, volume, *arguments):
    result = ctr.attempt(*arguments, input="typed\n")
    assert result.returncode == 5, result
    assert result.stdout.endswith("-thimble\nfrom the host\n")
    assert (volume / "answer").read_text() == "typed\n"
    assert_no_guest_is_left()


def test_containerd_runs_a_container_in_a_guest(ctr, root, volume, lab):
    """On the default kernel, so that a plain run need not build the full one. That takes a
    configuration without ctr's own device rules and CPU weight."""
    policy, config = Path("/etc/thimble/runtime.json"), lab.path("config.json")
    policy.parent.mkdir(exist_ok=True)
    policy.write_text(json.dumps({"kernel": str(KERNEL)}))
    lab.defer(policy.unlink)
    config.write_text(json.dumps(configuration(root, ANSWERER, [bind(volume, "/v")])))
    expect_an_answer(ctr, volume, "run", "--runc-binary", RUNTIME, "--rm", "-c", config, "quick")


@pytest.mark.slow
def test_ctr_with_input_a_volume_and_a_status(ctr, root, volume, pod_kernel):
    command = ctr_run(root, "--rm", "--mount", f"type=bind,src={volume},dst=/v,options=rbind:rw")
    expect_an_answer(ctr, volume, *command, "plain", "sh", "-c", ANSWERER)


@pytest.mark.slow
def test_ctr_with_a_terminal_exec_and_kill(ctr, root, lab, pod_kernel):
    converse(lab, ctr, *ctr_run(root, "--rm", "--tty"), "shell")
    server = ctr.spawn(*ctr_run(root, "--rm"), "server", "sh", "-c", SERVER)
    server.stdout.wait_for("ready")
    assert ctr.attempt("task", "exec", "--exec-id", "a", "server", "false").returncode == 1
    converse(lab, ctr, "task", "exec", "--tty", "--exec-id", "b", "server")
    ctr("task", "kill", "server")
    assert server.wait() == 3
    refused = ctr.attempt(*ctr_run(root, "--rm", "--net-host"), "host", "true")
    assert "cannot share the host's network namespace" in refused.stderr
    assert_no_guest_is_left()


@pytest.fixture(scope="module", params=["docker", "podman"])
def engine(request, module_lab, ctr, root, engines_tree, pod_kernel):
    """Its command, whose `run` are the arguments that run a container in a guest."""
    install(module_lab, engines_tree)
    install_iptables(module_lab)
    is_docker = request.param == "docker"
    client = start_docker(module_lab, engines_tree) if is_docker else start_podman(module_lab)
    client.run = ["run", *(["--runtime", "thimble"] if is_docker else [])]
    archive = module_lab.path("root.tar")
    run("tar", "--create", "--file", archive, "--directory", root, ".")
    client("import", "--change", "ENV PATH=/bin", archive, "localhost/small")
    yield client
    assert_no_guest_is_left()


@pytest.mark.slow
def test_run_with_input_a_volume_and_a_status(engine, volume):
    flags = "--rm", "-i", "-v", f"{volume}:/v", "--ulimit", "core=-1", "localhost/small"
    script = "uname -r; cat /v/page; cat >/v/answer; echo bad >&2; exit 5"
    result = engine.attempt(*engine.run, *flags, "sh", "-c", script, input="typed")
    assert (result.returncode, result.stderr[-4:]) == (5, "bad\n"), result
    assert result.stdout.endswith("-thimble\nfrom the host\n")
    assert (volume / "answer").read_text() == "typed"
    assert engine.attempt(*engine.run, "--rm", "localhost/small", "nothing").returncode == 127
    refused = engine.attempt(*engine.run, "--rm", "--device", "/dev/kvm", "localhost/small", "true")
    assert "the host's device /dev/kvm" in refused.stderr


@pytest.mark.slow
def test_run_with_a_terminal(engine, lab):
    converse(lab, engine, *engine.run, "--rm", "-it", "localhost/small")


@pytest.mark.slow
def test_a_published_port_exec_logs_and_stop(engine, volume, lab):
    flags = "-d", "-p", "127.0.0.1::80", "-v", f"{volume}:/v:ro", "localhost/small"
    name = engine(*engine.run, *flags, "sh", "-c", SERVER)
    wait_until(lambda: engine("logs", name) == "ready")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{engine('port', name, '80')}/page", timeout=PATIENCE_S) as page:
        assert page.read() == b"from the host\n"
    assert engine("exec", "-i", name, "cat", input="echoed") == "echoed"
    assert engine.attempt("exec", name, "touch", "/v/new").returncode == 1
    converse(lab, engine, "exec", "-it", name)
    engine("stop", "--time", PATIENCE_S, name)
    assert engine("inspect", "--format", "{{.State.ExitCode}}", name) == "3"
    engine("rm", name)


@pytest.mark.slow
def test_running_out_of_memory_is_reported_as_with_runc(engine):
    def outcome(*command):
        flags = "--name", "greedy", "--memory", "32m", "--network", "none", "localhost/small"
        status = engine.attempt(*command, *flags, "tail", "/dev/zero").returncode
        reported = engine("inspect", "--format", "{{.State.OOMKilled}}", "greedy")
        engine("rm", "greedy")
        return status, reported

    with_runc = outcome("run", "--runtime", "runc")
    print(with_runc)
    assert with_runc[0] == 137
    assert outcome(*engine.run) == with_runc
