"""`thimble exec`: streams, statuses, signals and terminals, in one guest, without root."""

import fcntl
import os
import signal
import struct
import subprocess
import termios

import pytest

from harness.paths import PROBE
from harness.process import AS_TESTER, LIMITS_S, Output, wait_until
from harness.sandbox import Sandbox, memory_kib

MIB = 1 << 20


@pytest.fixture(scope="module")
def thimble(module_lab):
    sandbox = Sandbox(module_lab, **AS_TESTER)
    sandbox.start("g", "--env", "A=guest", "--env", "B=guest", "--workdir", "/tmp")
    return sandbox


def start_script(thimble, script, *flags, **options):
    """Returns once the script has printed "up"."""
    process = thimble.spawn("exec", *flags, "g", "--", "sh", "-c", script, **options)
    process.stdout.wait_for("up")
    return process


def is_running(thimble, text):
    """Whether a command line in the guest holds the text. The list must hold `ps` itself."""
    lines = thimble("exec", "g", "ps", "-o", "args")
    assert "ps -o args" in lines
    return text in lines


def wait_until_gone(thimble, text):
    wait_until(lambda: not is_running(thimble, text), f"{text!r} to end")


def test_streams_are_separate_and_binary_safe(thimble):
    data = bytes(range(256)) * 3
    script = r"cat; printf 'e\0\377' >&2; exit 42"
    result = thimble.attempt("exec", "-i", "g", "sh", "-c", script, input=data, text=False)
    assert (result.returncode, result.stdout, result.stderr) == (42, data, b"e\0\xff")


def test_stdin_stays_on_the_host_unless_passed(thimble):
    assert thimble("exec", "g", "--", "cat", input="private") == ""


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        (["sh", "-c", "kill -KILL $$"], 137, ""),
        (["sh", "-c", "exit 255"], 255, ""),
        (["no-such-program"], 127, "no-such-program"),
        (["/etc"], 126, "/etc"),
    ],
)
def test_statuses(thimble, command, status, message):
    result = thimble.attempt("exec", "g", "--", *command)
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr
    assert bool(message) == bool(result.stderr)


def test_arguments_arrive_as_given(thimble):
    words = ["", "a b", "$HOME", "--help", "new\nline", "ünï", "x" * 100000]
    assert thimble("exec", "g", "printf", "<%s>", *words) == "".join(f"<{word}>" for word in words)


def test_a_commands_options_override_the_guests(thimble):
    script = 'echo "$A $B ${C-unset} ${SECRET-unset} $PWD $(id -u) $(hostname)"'
    assert thimble.sh("g", script) == "guest guest unset unset /tmp 0 g"
    flags = ["-e", "B=own", "--env=C", "-w/etc", "--user", "1234"]
    env = thimble.env | {"C": "host's", "SECRET": "1"}
    output = thimble("exec", *flags, "g", "sh", "-c", script, env=env)
    assert output == "guest own host's unset /etc 1234 g"


def test_commands_run_at_once(thimble):
    reader = start_script(thimble, "mkfifo /tmp/meet; echo up; cat /tmp/meet")
    thimble.sh("g", "echo met >/tmp/meet")
    reader.succeed()
    assert reader.stdout.text == "up\nmet\n"


def test_a_signal_gets_past_unread_input(thimble):
    with open("/dev/zero") as endless:
        script = "trap 'exit 7' USR1; echo up; while :; do sleep 1; done"
        process = start_script(thimble, script, "-i", stdin=endless)
    process.send_signal(signal.SIGUSR1)
    assert process.wait() == 7


def test_a_command_that_ignores_interrupts_is_given_up(thimble):
    script = "trap 'echo ignored' INT; echo up; while :; do sleep 1; done"
    process = start_script(thimble, script)
    for _ in range(2):
        process.send_signal(signal.SIGINT)
        process.stdout.wait_for("ignored")
    assert is_running(thimble, "echo ignored")
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    wait_until_gone(thimble, "echo ignored")


def test_killing_the_caller_kills_the_command(thimble):
    process = start_script(thimble, "echo up; sleep 1001; true")
    assert is_running(thimble, "sleep 1001")
    process.kill()
    wait_until_gone(thimble, "sleep 1001")


def test_a_timeout_ends_the_command_alone(thimble):
    for limit in ("500ms", *LIMITS_S):
        result = thimble.attempt("exec", "--timeout", limit, "g", "sh", "-c", "echo up; sleep 1002")
        if result.stdout:
            break
    assert (result.returncode, result.stdout) == (124, "up\n")
    assert "the command reached its time limit" in result.stderr
    wait_until_gone(thimble, "sleep 1002")


def test_a_timeout_ends_all_that_the_command_started_and_nothing_else(thimble):
    thimble.sh("g", "setsid sleep 1005 &")
    script = "(setsid sleep 1006 &); until ps | grep -q '[s]leep 1006$'; do :; done; echo up"
    script += "; sleep 1000"
    for limit_s in LIMITS_S:
        result = thimble.attempt("exec", "--timeout", f"{limit_s}s", "g", "sh", "-c", script)
        if result.stdout:
            break
    assert (result.returncode, result.stdout) == (124, "up\n")
    wait_until_gone(thimble, "sleep 1006")
    thimble.sh("g", "kill $(ps | awk '/[s]leep 1005/ {print $1}')")


def test_a_command_may_end_with_input_unread(thimble):
    with open("/dev/zero") as endless:
        assert thimble("exec", "-i", "g", "sh", "-c", "seq 20000", stdin=endless).endswith("20000")


def test_a_closed_reader_ends_endless_output(thimble):
    reader, writer = os.pipe()
    process = thimble.spawn("exec", "g", "sh", "-c", "trap '' PIPE; yes 1003", stdout=writer)
    os.close(writer)
    assert os.read(reader, 5) == b"1003\n"
    assert is_running(thimble, "yes 1003")
    os.close(reader)
    assert process.wait() == 141
    wait_until_gone(thimble, "yes 1003")


def test_a_full_output_is_an_error(thimble):
    with open("/dev/full", "w") as full:
        process = thimble.spawn("exec", "g", "echo", "lost", stdout=full)
    assert process.wait() == 125
    assert "No space left on device" in process.stderr.text


def test_a_detached_command_lives_on(thimble):
    assert thimble("exec", "-d", "g", "sh", "-c", "echo unseen; exec sleep 1004").isdigit()
    thimble.sh("g", "until ps | grep -q '[s]leep 1004'; do sleep 0.1; done")


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["g", "no-such-program"], 127),
        (["g", "/etc/passwd"], 126),
        (["--workdir", "/etc/passwd", "g", "true"], 126),
    ],
)
def test_a_detached_command_that_cannot_start_says_so(thimble, arguments, status):
    result = thimble.attempt("exec", "-d", *arguments)
    assert result.returncode == status
    assert result.stderr.startswith("thimble: ")


def test_a_terminal_is_raw_resized_and_restored(thimble):
    master, slave = os.openpty()
    before = termios.tcgetattr(slave)
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", 31, 101, 0, 0))
    screen = Output(os.dup(master))
    script = "trap 'stty size' WINCH; trap 'exit 9' INT; stty size; while :; do sleep 0.1; done"
    process = thimble.spawn("exec", "-it", "g", "sh", "-c", script, stdin=slave, stdout=slave)
    screen.wait_for("31 101")
    assert not termios.tcgetattr(slave)[3] & termios.ICANON

    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
    process.send_signal(signal.SIGWINCH)
    screen.wait_for("40 120")
    os.write(master, b"\x03")
    assert process.wait() == 9
    assert termios.tcgetattr(slave) == before
    os.close(slave)
    os.close(master)


@pytest.mark.parametrize("mib", [8, pytest.param(256, marks=pytest.mark.slow)])
def test_a_stream_passes_through_in_bounded_memory(thimble, mib):
    size = str(mib * MIB)
    reader, writer = os.pipe()
    source = subprocess.Popen([PROBE, "send", "-", "7", size], stdout=writer)
    sink = subprocess.Popen([PROBE, "receive", "-", "7", size], stdin=subprocess.PIPE)
    with source, sink:
        process = thimble.spawn("exec", "-i", "g", "dd", "bs=256k", stdin=reader, stdout=sink.stdin)
        os.close(reader)
        sink.stdin.close()
        # Its input is still open here, so it lives on to be measured.
        source.wait()
        peak_kib = memory_kib(process.pid, "VmHWM")
        os.close(writer)
        process.succeed()
    assert (source.returncode, sink.returncode) == (0, 0)
    assert peak_kib < 4096
    assert memory_kib(thimble.guests()["g"]["keeper_pid"], "VmHWM") < 4096


def test_pause_and_resume(thimble):
    thimble("pause", "g")
    thimble("pause", "g")
    assert thimble.guests()["g"]["state"] == "paused"
    assert "resume it" in thimble.refusal("exec", "g", "true")
    thimble("resume", "g")
    assert thimble.sh("g", "echo back") == "back"


def test_names(thimble):
    assert "already named g" in thimble.refusal("start", "g")
    assert "no guest is named h" in thimble.refusal("exec", "h", "true")
    assert "not a name" in thimble.refusal("stop", "../g")
    assert thimble("ls", "-q") == "g"
    assert thimble("ls").splitlines()[1].split()[:4] == ["g", "running", "1", "128M"]


def test_stop_ends_what_is_attached(thimble):
    process = start_script(thimble, "echo up; sleep 1000")
    thimble("stop", "g")
    assert thimble.files() == []
    assert process.wait() == 125
    assert "the guest was stopped" in process.stderr.text
    thimble.wait_until_clean()
