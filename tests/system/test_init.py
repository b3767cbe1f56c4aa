"""thimble-init's commands and forwards, by its protocol. The tests share one guest."""

import hashlib
import random
import signal
import socket
import time

import pytest

from harness.init_protocol import DATA_MAX, STDIN_WINDOW, Connection, InitGuest, Type, frame
from harness.process import wait_until


@pytest.fixture(scope="module")
def guest(module_lab):
    link = module_lab.tap()
    guest = InitGuest(module_lab, "--net", link.flag)
    guest.link = link
    assert "not set up" in guest.connect().refusal(Type.EXEC, arg="true")
    return guest.set_up(hostname="first")


def test_init_says_its_version_and_refuses_what_it_does_not_know(guest):
    assert guest.hello["version"] == "1"
    assert guest.connect().request(Type.PING, later_key=1) == guest.hello
    assert "version 2" in guest.connect().refusal(Type.PING, version=2)
    assert "no request 200" in guest.connect().refusal(200)
    assert "already set up" in guest.connect().refusal(Type.SETUP, root="/dev/vda")


def test_nothing_runs_after_a_request_that_failed(guest):
    connection = guest.connect()
    connection.socket.sendall(
        frame(Type.REFRESH, entropy="x") + frame(Type.EXEC, arg=["mkdir", "/x"])
    )
    assert "entropy" in connection.expect(Type.ERROR)["message"]
    assert connection.stream.read() == b""
    guest.run("test ! -e /x")


def test_arguments_environment_and_directory(guest):
    arguments = ["", "a b", "*\n", "é=", "x" * 100_000]
    outcome = guest.attempt(["printf", "%s\\0", *arguments])
    assert outcome.stdout.decode().split("\0")[:-1] == arguments
    assert sorted(guest.run(["env"], env=["A=1", "A=2=3", "PATH=/bin"]).split()) == [
        "A=2=3",
        "HOME=/root",
        "HOSTNAME=first",
        "PATH=/bin",
    ]
    assert guest.run("pwd; touch file", dir="/new/place", user="nobody") == "/new/place"


def test_of_thousands_of_variables_the_last_of_each_name_wins(guest):
    given = [f"V{number % 5000}={number}" for number in range(10_000)]
    assert guest.run(["env"], env=given).split()[3:] == given[5000:]


def test_a_command_inherits_nothing_from_init(guest):
    status = guest.run(["grep", "-E", "^(Sig(Blk|Ign)|Umask)", "/proc/self/status"]).split()
    assert [int(value, 16) for value in status[1::2]] == [0x22, 0, 0]
    assert guest.run(["ls", "/proc/self/fd"]).split() == ["0", "1", "2", "3"]
    assert guest.run("cut -d ' ' -f 19 /proc/self/stat; cat /proc/self/oom_score_adj") == "0\n0"


def test_users(guest):
    guest.run("echo app:x:7:8::/srv:/bin/sh >>/etc/passwd; echo extra:x:9:app >>/etc/group")
    report = "echo $(id -u) $(id -G) $HOME >/dev/stdout"
    assert guest.run(report, user="app") == "7 8 9 /srv"
    assert guest.run(report, user="7:extra") == "7 9 /srv"
    assert guest.run(report, user="1234:56") == "1234 56 /"
    assert guest.run("grep Groups /proc/self/status", user="1234:56").split() == ["Groups:", "56"]
    refused = guest.attempt(report, user="stranger")
    assert refused.status is None
    assert 'no "stranger"' in refused.fields["message"]


def test_exit_statuses(guest):
    outcome = guest.attempt("echo out; printf 'err\\0' >&2; exit 42")
    assert (outcome.status, outcome.stdout, outcome.stderr) == (42, b"out\n", b"err\0")
    assert guest.attempt("kill -SEGV $$").fields == {"status": "139", "signal": "11"}
    guest.run("echo '#!/missing' >/orphan; chmod +x /orphan")
    for command, status, reason in [
        ("missing", 127, "not found"),
        ("/orphan", 127, "interpreter"),
        ("/etc/passwd", 126, "Permission denied"),
        ("/etc", 126, "Permission denied"),
    ]:
        outcome = guest.attempt([command])
        assert outcome.status == status
        assert reason in outcome.fields["message"]


def test_input_comes_back_unchanged(guest):
    data = random.Random(1).randbytes(3 * STDIN_WINDOW + 1)
    command = guest.start("cat >/tmp/in; cat /tmp/in; rm /tmp/in", stdin=1)
    command.write(data)
    command.send(Type.STDIN_END)
    assert command.outcome().stdout == data
    assert guest.run("cat") == ""


def test_a_signal_passes_blocked_input_and_output(guest):
    command = guest.start("echo $$ >/tmp/pid; echo ready; exec yes", stdin=1).wait_for("ready")
    command.write(bytes(STDIN_WINDOW))
    wait_until(lambda: "S (sleeping)" in guest.run("cat /proc/$(cat /tmp/pid)/status"))
    command.send(Type.SIGNAL, signal=int(signal.SIGTERM))
    guest.run("while test -e /proc/$(cat /tmp/pid); do sleep 0.1; done")
    assert command.outcome().status == 128 + signal.SIGTERM


def test_input_past_the_window_is_refused(guest):
    command = guest.start(["sleep", "1000"], stdin=1)
    for _ in range(8):
        command.send(Type.STDIN, bytes(DATA_MAX))
    assert "window" in command.outcome().fields["message"]


def test_a_terminal(guest):
    script = "trap 'stty size' WINCH; echo $TERM $(stty size) >&2; while :; do sleep 0.1; done"
    command = guest.start(script, terminal=1, stdin=1, rows=30, columns=100, user="nobody")
    command.wait_for("xterm 30 100\r\n").send(Type.RESIZE, rows=50, columns=120)
    command.wait_for("50 120").write(b"\x03")
    assert command.outcome().status == 128 + signal.SIGINT

    command = guest.start("stty -echo; echo ready; wc -c; seq 5000", terminal=1, stdin=1)
    command.wait_for("ready").write(b"no newline")
    command.send(Type.STDIN_END)
    assert command.outcome().stdout.split()[1:] == [b"10", *(b"%d" % n for n in range(1, 5001))]


def test_a_terminal_outlasts_its_streams(guest):
    script = "exec </dev/null >/dev/null 2>&1; sleep 0.5; head -c 100000 /dev/zero >/dev/tty"
    assert guest.attempt(script, terminal=1).stdout == bytes(100_000)


def test_a_command_ends_with_its_host_unless_detached(guest):
    attached = guest.start("sleep 1001 & echo $$ $! ready; wait").wait_for("ready")
    pids = attached.output[Type.STDOUT].decode().split()[:2]
    detached = guest.connect()
    survivor = detached.request(Type.EXEC, arg=["sleep", "1002"], detach=1)["pid"]
    attached.close()
    detached.close()
    guest.run(f"while test -e /proc/{pids[0]} -o -e /proc/{pids[1]}; do sleep 0.1; done")
    guest.run(f"kill {survivor}")


def test_what_a_command_leaves_running_neither_delays_it_nor_dies(guest):
    guest.run("mkfifo /tmp/go /tmp/done; (cat /tmp/go; seq 50000 && echo alive >/tmp/done) &")
    assert guest.run("echo >/tmp/go; cat /tmp/done") == "alive"
    assert guest.attempt("yes & echo $! >/tmp/pid; exit 3").status == 3
    guest.run("kill $(cat /tmp/pid)")


def test_commands_run_side_by_side(guest):
    commands = [guest.start(["cat"], stdin=1) for _ in range(20)]
    for number, command in reversed(list(enumerate(commands))):
        command.write(b"%d" % number)
        command.send(Type.STDIN_END)
        assert command.outcome().stdout == b"%d" % number


def test_a_forward_into_the_guest_passes_a_half_close(guest):
    assert "refused" in guest.connect().refusal(Type.CONNECT, port=81)
    server = guest.start("nc -ll -p 80 -e sha256sum")
    guest.run("until netstat -ltn | grep -q :80; do sleep 0.1; done")
    data = random.Random(2).randbytes(500_000)
    connection = guest.connect()
    connection.socket.sendall(frame(Type.CONNECT, port=80) + data)
    connection.socket.shutdown(socket.SHUT_WR)
    connection.expect(Type.OK)
    assert connection.stream.read().split()[0].decode() == hashlib.sha256(data).hexdigest()
    server.close()


def test_a_forward_out_of_the_guest_can_be_bound_anew(guest):
    for host_port in 2000, 2001:
        guest.connect().request(Type.LISTEN, path="/run/new/out", host_port=host_port)
        # In by one forward and out by the other.
        with guest.listen(host_port) as listener:
            inward = guest.connect()
            inward.request(Type.CONNECT, path="/run/new/out")
            outward = Connection(listener.accept()[0])
        outward.socket.sendall(b"reply")
        outward.close()
        assert inward.stream.read() == b"reply"
        inward.close()

    guest.connect().request(Type.LISTEN, port=3128, host_port=2002)
    with guest.listen(2002) as listener:
        command = guest.start("echo request | nc localhost 3128")
        outward = Connection(listener.accept()[0])
    assert outward.stream.readline() == b"request\n"
    outward.socket.sendall(b"reply")
    outward.close()
    assert command.outcome().stdout == b"reply"


@pytest.mark.parametrize(
    ("edit", "is_in_place"),
    [
        ("true", True),
        ("sed -i '1i 10.9.9.8 above' /etc/hosts && echo more >>/etc/hostname", False),
        ("rm /etc/hosts /etc/hostname && ln -s gone /etc/hosts && mkfifo /etc/hostname", False),
    ],
    ids=["untouched", "edited", "odd"],
)
def test_a_new_name_of_any_length_reaches_both_files(guest, edit, is_in_place):
    inodes = "stat -c %i /etc/hosts /etc/hostname"
    for name in ("n" * 64, "s"):
        guest.run(edit)
        before, others = guest.run(inodes), guest.run("grep -v thimble /etc/hosts || true")
        guest.connect().request(Type.REFRESH, hostname=name)
        assert (guest.run(inodes) == before) == is_in_place
        assert guest.run("cat /etc/hostname") == name
        assert guest.run("awk '/thimble/ {print $2}' /etc/hosts").split()[4:] == [name]
        assert guest.run("grep -v thimble /etc/hosts || true") == others
    guest.run("sed -i /above/d /etc/hosts")


def test_a_refresh_replaces_the_identity(guest):
    guest.run("echo '10.9.9.9 mine' >>/etc/hosts")
    guest.connect().request(
        Type.REFRESH, address=["10.7.0.2/24", "fd00:7::2/64"], gateway="10.7.0.1"
    )
    later_s = int(time.time()) + 1_000_000
    guest.connect().request(
        Type.REFRESH,
        entropy="5a" * 32,
        time_ns=later_s * 10**9,
        hostname="second",
        mac="02:00:00:00:00:aB",
        address=[f"{guest.link.guest}/24", "fd00:8::2/64"],
        gateway=[guest.link.host, "fe80::1"],
        dns=["10.0.0.53", "fd00::53"],
    )

    assert 0 <= int(guest.run("date +%s")) - later_s < 100_000
    assert guest.run("hostname; cat /etc/hostname /sys/class/net/eth0/address").split() == [
        "second",
        "second",
        "02:00:00:00:00:ab",
    ]
    assert guest.run("awk '{print $2}' /etc/hosts").split()[4:] == ["second", "mine"]
    assert guest.run("hostname -i") == guest.link.guest
    assert guest.run("cat /etc/resolv.conf") == "nameserver 10.0.0.53\nnameserver fd00::53"
    # Linux adds the link-local address from its link watcher, up to a second after the link is up.
    wait_until(lambda: "fe80::" in guest.run("ip -o address show eth0"), "a link-local address")
    assert guest.run("ip -o address show eth0 | awk '{print $4}'").split() == [
        f"{guest.link.guest}/24",
        "fd00:8::2/64",
        "fe80::ff:fe00:ab/64",
    ]
    routes = guest.run("(ip route; ip -6 route) | awk '/^default/ {print $3}'")
    assert routes.split() == [guest.link.host, "fe80::1"]
    guest.run(f"ping -c 1 -W 100 {guest.link.host}")


@pytest.mark.parametrize("address", ["127.0.1.1", "[::1]", "10.7.0.2", "[fd00:7::2]"])
def test_a_forward_finds_a_server_on_any_of_the_guests_addresses(guest, address):
    guest.connect().request(Type.REFRESH, address=["10.7.0.2/24", "fd00:7::2/64"])
    server = guest.start(f"httpd -f -p {address}:82")
    guest.run("until netstat -ltn | grep -q :82; do sleep 0.1; done")
    connection = guest.connect()
    connection.request(Type.CONNECT, port=82)
    connection.close()
    server.send(Type.SIGNAL, signal=int(signal.SIGKILL))
    server.outcome()


def test_a_refresh_of_the_time_alone_changes_nothing_else(guest):
    files = "stat -c '%i %y' /etc/*"
    before = guest.run(files)
    guest.connect().request(Type.REFRESH, time_ns=4 * 10**18)
    assert guest.run("date +%Y") == "2096"
    assert guest.run(files) == before


def test_a_watcher_can_signal_a_detached_command(guest):
    starter, watcher = guest.connect(), guest.connect()
    started = starter.request(Type.EXEC, arg=["sleep", "1000"], detach=1)
    starter.close()
    assert watcher.request(Type.WATCH, wait=1)["id"] == started["id"]
    watcher.send(Type.SIGNAL, signal=15)
    assert watcher.outcome().status == 143


def test_a_command_runs_whatever_root_did_to_the_cgroups(guest):
    guest.run("echo 0 >/sys/fs/cgroup/cgroup.procs; rmdir /sys/fs/cgroup/thimble-* || true")
    assert "/thimble-" in guest.run("cat /proc/self/cgroup")
    guest.run("cd /sys/fs/cgroup; echo 0 >cgroup.max.descendants; sleep 1000 & echo $! >/tmp/pid")
    assert guest.run("cat /proc/self/cgroup") == "0::/"
    guest.run("echo max >/sys/fs/cgroup/cgroup.max.descendants; kill $(cat /tmp/pid)")


def test_init_keeps_nothing_of_finished_work(guest):
    def descriptors():  # Not by ls, which fails if one closes while it looks.
        return len(guest.run("echo /proc/1/fd/*").split())

    before = descriptors()
    for _ in range(3):
        guest.run("true", terminal=1)
        guest.attempt(["missing"], stdin=1)
        guest.start(["sleep", "1000"], stdin=1).close()
    wait_until(lambda: descriptors() <= before)
    wait_until(lambda: len(guest.run("echo /sys/fs/cgroup/*/").split()) == 1, "cgroups to go")
