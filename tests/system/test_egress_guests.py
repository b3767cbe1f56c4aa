"""Real guests that reach sites through the relay. test_egress_relay.py has the hostile one."""

import json
import socket
import struct
from types import SimpleNamespace

import pytest

from harness.lab import MIB
from harness.paths import PROBE
from harness.process import AS_TESTER, run
from harness.sandbox import Sandbox
from harness.sites import PUBLIC, PUBLIC_V6, NameServer, Server, use_names, web_server

RULES = ["a.test", "*.wild.test:5000-5009", f"[{PUBLIC_V6}]:5000", "GET http://api.test/ok/*"]


@pytest.fixture(scope="module")
def box(module_lab):
    """A guest of the ordinary user's, and a resolver that knows every name."""
    lab = module_lab
    names, thimble = NameServer(lab), Sandbox(lab)
    user = [f"--reuid={AS_TESTER['user']}", f"--regid={AS_TESTER['group']}", "--groups=kvm"]
    use_names(thimble, {}, names.address, ["setpriv", *user])
    thimble.env["KEY"] = "the-real-key"
    flags = [word for rule in RULES for word in ("--allow", rule)]
    thimble.start("box", *flags, "--secret", "KEY@api.test", "-v", f"{PROBE}:/bin/probe:ro")
    web = web_server(lab, address=(PUBLIC, 80))
    return SimpleNamespace(thimble=thimble, names=names, web=web, flags=flags)


def attempt(box, script):
    return box.thimble.attempt("exec", "box", "sh", "-c", script)


def test_a_name_that_is_allowed_works_with_no_settings(box):
    assert json.loads(box.thimble.sh("box", "wget -qO- http://a.test/page"))["Host"] == "a.test"
    assert "a.test" in box.names.asked


def test_a_refusal_is_at_once_and_names_its_cure(box):
    result = attempt(box, f"wget -q http://b.test/; wget -q http://{PUBLIC}/; nc a.test 22")
    assert "bad address 'b.test'" in result.stderr
    assert [line for line in result.stderr.splitlines() if line.startswith("thimble:")] == [
        f"thimble: refused {place}; --allow {place} would allow it"
        for place in ("b.test", f"{PUBLIC}:80", "a.test:22")
    ]
    assert "b.test" not in box.names.asked
    result = attempt(box, "wget -qO- http://api.test/ok/1 && wget -q http://api.test/no")
    assert "/ok/1" in result.stdout
    assert "--allow 'GET http://api.test/no' would allow it" in result.stderr


DIRECT_CLIENT = """
import contextlib, socket, struct, sys
for host, named, path in (argument.split() for argument in sys.argv[1:]):
    request, answer = f"GET {path} HTTP/1.1\\r\\nHost: {named}\\r\\n\\r\\n".encode(), b""
    with socket.socket(socket.AF_VSOCK) as relay, contextlib.suppress(ConnectionError):
        relay.connect((2, 1026))
        relay.sendall(struct.pack("<BxH254sI", 2, 80, host.encode(), len(request)) + request)
        answer = relay.makefile("rb").read(16)
    print(answer[13:].decode() or "reset")
"""


def test_root_that_speaks_to_the_relay_directly_meets_the_same_rules(box, python_image):
    outcomes = {
        "a.test a.test /direct": "200",
        "b.test b.test /direct": "reset",
        f"{PUBLIC} a.test /direct": "reset",
        "127.0.0.1 a.test /direct": "reset",
        "a.test b.test /direct": "421",
        "api.test api.test /ok/../direct": "403",
    }
    command = ["python3", "-c", DIRECT_CLIENT, *outcomes]
    output = box.thimble("run", "--rootfs", python_image, *box.flags, "--", *command)
    assert dict(zip(outcomes, output.split(), strict=True)) == outcomes
    assert sum("/direct" in request["line"] for request in box.web.requests) == 1


def test_the_guest_has_a_placeholder_and_a_ca_but_no_key(box):
    script = (
        "echo $KEY; grep -hc BEGIN $SSL_CERT_FILE $NODE_EXTRA_CA_CERTS; grep -r PRIVATE /etc /usr"
    )
    assert attempt(box, script).stdout.split() == ["THIMBLE_SECRET_KEY_PLACEHOLDER", "1", "1"]


def test_servers_in_the_guest_have_every_port(box):
    script = """echo page >/tmp/index.html; httpd -p 80 -h /tmp; httpd -p 53 -h /tmp
        wget -qO- http://localhost/ http://127.0.0.1:53/ http://a.test/
        nslookup a.test 192.0.2.53"""
    output = box.thimble.sh("box", script)
    assert output.startswith('page\npage\n{"line": "GET / HTTP/1.1"')
    assert "Address: 198.18." in output


def test_streams_cross_whole_both_ways(box, lab):
    size, count = MIB + 3, 3
    host = lab.probe("exchange", f"tcp-listen:{PUBLIC}:5001", 1, size, count)
    address = "$(nslookup -type=a x.wild.test | awk '/^Address: [^:]*$/ { print $2 }')"
    box.thimble.sh("box", f"probe exchange tcp:{address}:5001 1 {size} {count}")
    host.succeed()


def test_a_reset_stays_a_reset_and_ipv6_works(box, lab):
    def serve(connection):
        connection.recv(100)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    Server(lab, serve, (PUBLIC_V6, 5000))
    assert "reset by peer" in attempt(box, f"wget -q http://[{PUBLIC_V6}]:5000/").stderr
    events = map(json.loads, box.thimble("events", "--json", "box").splitlines())
    *_, last = (event for event in events if event["event"] == "egress_end")
    assert (last["host"], last["outcome"], last["sent_bytes"] > 0) == (PUBLIC_V6, "reset", True)


def test_rules_change_and_follow_a_guest_but_not_its_snapshot(box, lab):
    thimble, fetch = box.thimble, ["wget", "-qO/dev/null", "http://a.test/"]
    thimble.start("late")
    thimble("policy", "late", "--allow", "a.test")
    thimble("sleep", "late")
    thimble("fork", "late", "fork")
    thimble("snapshot", "late", saved := lab.path("saved"))
    thimble("policy", "--offline", "late")
    thimble("exec", "fork", *fetch)
    thimble("run", "--from", saved, "--allow", "*.test", *fetch)
    for refused in (["exec", "late"], ["run", "--from", saved]):
        assert "bad address" in thimble.attempt(*refused, *fetch).stderr
    thimble("stop", "late", "fork")


def test_a_snapshot_does_not_hold_the_secret(box, lab):
    box.thimble.sh("box", 'wget -qO/dev/null --header "Key: $KEY" http://api.test/ok/1')
    box.thimble("snapshot", "box", saved := lab.path("saved"))
    assert "memory" in run("grep", "-rlF", "THIMBLE_SECRET_KEY", saved)
    assert lab.spawn("grep", "-rlF", "the-real-key", saved, box.thimble.state).wait() == 1
