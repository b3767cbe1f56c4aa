"""thimble-egress, in its jail, against a guest that speaks to it directly, with no KVM."""

import base64
import contextlib
import json
import queue
import resource
import socket
import ssl
import struct
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness.process import wait_until
from harness.sites import (
    CERTIFICATES,
    CONNECT,
    LOOK_UP,
    Server,
    Stream,
    make_certificate,
    use_names,
    web_server,
)

pytestmark = pytest.mark.native

NAMES = ["a.test", "b.test", "api.a.test"]
HOSTS = dict.fromkeys([*NAMES, "unsigned.test"], "127.0.0.1") | {
    "private.test": "127.0.0.2",
    "mapped.test": "::ffff:127.0.0.2",
    "zero.test": "0.0.0.0",
}
KEY, PLACEHOLDER = "the-real-key", "THIMBLE_SECRET_KEY_PLACEHOLDER"


@pytest.fixture(scope="module")
def certificate(module_lab):
    return make_certificate(module_lab.path("tls"), NAMES)


@pytest.fixture
def net(scripted, lab, certificate):
    """Every site is on 127.0.0.1, which start() therefore allows for each server's port."""
    use_names(scripted, HOSTS)
    scripted.env |= {"KEY": KEY, "SSL_CERT_FILE": str(certificate[0])}
    plain, tls = web_server(lab), web_server(lab, certificate=certificate[1])

    def flags(*rules):
        """A rule is "ALLOW", "-DENY" or "VARIABLE@SITE", where P and T stand for those ports."""
        for rule in rules:
            text = rule.replace(":P", f":{plain.port}").replace(":T", f":{tls.port}")
            yield "--secret" if "@" in text else "--deny" if text[0] == "-" else "--allow"
            yield text.removeprefix("-")

    def connect(host, server, guest="g"):
        stream = Stream(scripted, guest, CONNECT, host, getattr(server, "port", server))
        lab.defer(stream.close)
        return stream

    def trusted(guest="g"):
        return Stream(scripted, guest, CERTIFICATES).receive_all().decode()

    def events(kind, count):
        def found():
            lines = map(json.loads, scripted("events", "--json", "g").splitlines())
            return [event for event in lines if event["event"] == kind]

        wait_until(lambda: len(found()) >= count, f"{count} {kind} events")
        return found()

    return SimpleNamespace(
        start=lambda *rules: scripted("start", *flags("127.0.0.1:P", "127.0.0.1:T", *rules), "g"),
        secure=lambda host, guest="g": connect(host, tls, guest).start_tls(
            host, cadata=trusted(guest)
        ),
        knows=lambda name, guest="g": Stream(scripted, guest, LOOK_UP, name).input.read() == b"1",
        **{name: value for name, value in locals().items() if name != "lab"},
    )


def is_reset(stream):
    with contextlib.suppress(ConnectionResetError):
        stream.receive_all()
        return False
    return True


def test_a_name_is_matched_whole(net):
    net.start("a.test", "*.wild.test:22", "-bad.wild.test", "-*.deep.wild.test", "-x.wild.test:22")
    known = ["a.test", "A.Test.", "x.wild.test", "a.b.wild.test", "deep.wild.test"]
    unknown = ["b.test", "aa.test", "a.test.b.test", "api.a.test", "wild.test", "badwild.test"]
    unknown += [
        "bad.wild.test",
        "BAD.wild.test.",
        "x.deep.wild.test",
        ".wild.test",
        "a b.wild.test",
    ]
    assert [name for name in known + unknown if net.knows(name)] == known


def test_only_what_is_allowed_is_reached(net):
    net.start("a.test:P", "private.test:P", "mapped.test:P", "zero.test:P", "gone.test:P", "b.test")
    assert net.connect("a.test", net.plain).fetch("GET /", "a.test") == 200
    refused = [
        "b.test",
        "private.test",
        "mapped.test",
        "zero.test",
        "127.0.0.2",
        "::ffff:127.0.0.2",
    ]
    assert all(is_reset(net.connect(host, net.plain)) for host in [*refused, "gone.test"])
    assert is_reset(net.connect("a.test", net.tls))
    assert all(is_reset(net.connect(host, net.plain)) for host in ["2130706433", "0x7f.1", "127.1"])

    port = net.plain.port
    allowed, *refusals, _, _ = net.events("egress", 9)
    assert (allowed["rule"], allowed["address"]) == (f"a.test:{port}", "127.0.0.1")
    assert [event["verdict"] for event in refusals] == ["refused"] * len(refused)
    assert refusals[0]["message"] == f"refused b.test:{port}; --allow b.test:{port} would allow it"
    assert f"and so not public; --allow 127.0.0.2:{port} would" in refusals[1]["message"]
    assert "cannot resolve gone.test" in net.events("egress_end", 1)[0]["message"]


def test_a_deny_wins_also_by_address(net):
    net.start("*.a.test:P", "a.test:P", "-api.a.test", "-b.test:T")
    assert is_reset(net.connect("api.a.test", net.plain))
    assert net.connect("127.0.0.1", net.plain).fetch("GET /", "a.test") == 200
    assert net.connect("127.0.0.1", net.plain).fetch("GET /", "API.a.test.:1") == 421
    with pytest.raises(ConnectionResetError):
        net.connect("127.0.0.1", net.tls).start_tls("b.test", cadata=net.trusted())
    net.scripted("policy", "g", *net.flags("a.test:P", "127.0.0.0/8", "-127.0.0.1"))
    assert is_reset(net.connect("a.test", net.plain))


def test_tls_passes_untouched_but_only_under_its_own_name(net):
    net.start("a.test:T", "b.test:T")
    stream = net.connect("a.test", net.tls).start_tls("a.test", cafile=net.certificate[0])
    assert stream.fetch("GET /", "a.test", f"Key: {PLACEHOLDER}") == 200
    for name in ("b.test", None):
        with pytest.raises(ConnectionResetError):
            net.connect("a.test", net.tls).start_tls(name, cafile=net.certificate[0])
    assert is_reset(net.connect("a.test", net.tls).send(b"\x16\3\1\0\4\1\0\0\0"))
    assert [request["Key"] for request in net.tls.requests] == [PLACEHOLDER]


def test_every_request_must_name_its_host(net):
    net.start("a.test:P", "b.test:P")
    stream = net.connect("a.test", net.plain)
    assert stream.fetch("HEAD /1", f"A.test:{net.plain.port}") == 200
    chunks = "2;note\r\nab\r\n1\r\nc\r\n0\r\nHost: b.test\r\n\r\n"
    assert stream.fetch("POST /2", "a.test", "Transfer-Encoding: chunked", body=chunks) == 200
    pipelined = "GET /4 HTTP/1.1\r\nHost: b.test\r\n\r\n"
    stream.send(f"GET /3 HTTP/1.1\r\nHost: a.test\r\nEmpty:\r\n\r\n{pipelined}".encode())
    assert b"thimble: refused a request to a.test: its Host" in stream.receive_all()
    seen = [(request["line"].split()[1], request["body"]) for request in net.plain.requests]
    assert seen == [("/1", ""), ("/2", "abc"), ("/3", "")]
    assert [event["status"] for event in net.events("request", 4)] == [200, 200, 200, 421]


def test_a_request_that_could_be_read_in_two_ways_is_refused(net):
    net.start("a.test:P")
    heads = [
        "POST / HTTP/1.1|Host: a.test|Content-Length: 1|Transfer-Encoding: chunked",
        "POST / HTTP/1.1|Host: a.test|Content-Length: 1|Content-Length: 1",
        "POST / HTTP/1.1|Host: a.test|Content-Length: +1",
        "POST / HTTP/1.1|Host: a.test|Transfer-Encoding: gzip, chunked",
        "POST / HTTP/1.1|Host: a.test|Transfer-Encoding : chunked",
        "POST / HTTP/1.0|Host: a.test|Transfer-Encoding: chunked",
        "GET / HTTP/1.1|Host: a.test|Host: b.test",
        "GET / HTTP/1.1|Host: a.test:1@b.test",
        "GET / HTTP/1.1|X: y\rHost: b.test",
        "GET http://b.test/ HTTP/1.1|Host: a.test",
        "|get / HTTP/1.1|Host: b.test",
        "X1.! / HTTP/1.1|Host: b.test",
        "CONNECT b.test:443 HTTP/1.1|Host: a.test",
        "TRACE / HTTP/1.1|Host: a.test",
        "PRI * HTTP/2.0||SM",
        f"GET / HTTP/1.1|Host: a.test|X: {'x' * 70_000}",
    ]
    for head in heads:
        answer = net.connect("a.test", net.plain).send(f"{head}||".replace("|", "\r\n").encode())
        assert answer.receive_all().startswith(b"HTTP/1.1 4"), head
    assert net.plain.requests == []


def test_http_rules_limit_methods_and_paths(net):
    rules = ["GET,HEAD https://a.test:T/v1/*", "POST https://a.test:T/v1/search", "a.test:T"]
    net.start(*rules, "-https://a.test:T/v1/admin*", "-GET https://a.test:T/v1/key")
    allowed = ["GET /v1/x?q=/../..", "POST /v1/search", "GET /v2/../v1//%61", "GET /v1/@a%2fb"]
    refused = ["DELETE /v1/x", "POST /v1/search/x", "GET /v1", "GET /v1/../v2", "GET /V1/x"]
    refused += ["GET /v1/%2e%2e/v2", "GET /v1/..%2fv2", "GET /v1/..;/v2", "GET /v1/%252e%252e/v2"]
    refused += [
        "GET /v1/..\\v2",
        "GET /v1//ADMIN",
        "GET /v1/%61dmin",
        "GET /v1/key/",
        "GET /v1/key;a",
        "GET /v1/a%5cb%2f..%2f..%2fv2",
        "GET /v1/%2500/x",
    ]
    statuses = [net.secure("a.test").fetch(request, "a.test") for request in allowed + refused]
    assert statuses == [200] * len(allowed) + [403] * len(refused)
    targets = [request["line"].split()[1] for request in net.tls.requests]
    assert targets == ["/v1/x?q=/../..", "/v1/search", "/v1/a", "/v1/@a%2Fb"]

    stream = net.secure("a.test")
    assert stream.fetch("GET /v1/x", "a.test", "X-HTTP-Method-Override: DELETE") == 403
    assert net.connect("a.test", net.tls).fetch("GET /v1/x", "a.test") == 403
    with pytest.raises(ConnectionResetError):
        net.connect("127.0.0.1", net.tls).start_tls("a.test", cadata=net.trusted())
    first, *_ = (event for event in net.events("request", 5) if event["verdict"] == "refused")
    assert f"--allow 'DELETE https://a.test:{net.tls.port}/v1/x' would" in first["message"]


def test_a_secret_goes_only_into_headers_for_its_host_over_tls(net):
    net.start("a.test:T", "a.test:P", "GET https://b.test:T/*", "KEY@a.test:T", "KEY@a.test:P")
    login = base64.b64encode(f"me:{PLACEHOLDER}".encode()).decode()
    headers = [f"Key: a {PLACEHOLDER}!", f"Authorization: Basic {login}"]
    sized = f"Content-Length: {len(PLACEHOLDER)}"
    net.secure("a.test").fetch(f"POST /{PLACEHOLDER}", "a.test", *headers, sized, body=PLACEHOLDER)
    (seen,) = net.tls.requests
    assert (seen["Key"], seen["body"]) == (f"a {KEY}!", PLACEHOLDER)
    assert base64.b64decode(seen["Authorization"].split()[1]).decode() == f"me:{KEY}"
    assert KEY not in seen["line"]
    assert net.events("request", 1)[0]["secrets"] == 2

    net.secure("b.test").fetch("GET /", "b.test", *headers)
    net.connect("a.test", net.plain).fetch("GET /", "a.test", *headers)
    assert net.secure("a.test").fetch("GET /", "b.test", *headers) == 421
    for seen in (net.tls.requests[-1], *net.plain.requests):
        assert (seen["Key"], seen["Authorization"]) == (f"a {PLACEHOLDER}!", f"Basic {login}")
    with pytest.raises((ssl.SSLError, ConnectionResetError)):
        net.connect("a.test", net.tls).start_tls("b.test", cadata=net.trusted())


@pytest.mark.parametrize(("host", "cause"), [("unsigned.test", "mismatch"), ("a.test", "issuer")])
def test_a_server_that_cannot_prove_its_name_gets_nothing(net, lab, host, cause):
    if host == "a.test":
        net.scripted.env["SSL_CERT_FILE"] = str(make_certificate(lab.path("other"), NAMES)[0])
    net.start(f"{host}:T", f"KEY@{host}:T")
    with pytest.raises(ConnectionResetError):
        net.secure(host).fetch("GET /", host, f"Key: {PLACEHOLDER}")
    assert cause in net.events("egress_end", 1)[0]["message"]
    assert net.tls.requests == []


def test_a_secret_is_in_no_file_event_or_argument(net, lab):
    thimble = net.scripted
    net.start("a.test:T", "KEY@a.test:T")
    net.secure("a.test").fetch("GET /", "a.test", f"Key: {PLACEHOLDER}")
    thimble("snapshot", "g", lab.path("saved"))
    thimble("sleep", "g")
    texts = [thimble("inspect", "g"), thimble("events", "--json", "g")]
    assert all("KEY@a.test" in text for text in texts)
    pids = [process["pid"] for process in json.loads(texts[0])[0]["processes"]]
    files = [Path(f"/proc/{pid}/cmdline") for pid in pids] + [Path(f"/proc/{pids[-1]}/environ")]
    files += [path for path in lab.dir.rglob("*") if path.is_file() and "tree" not in str(path)]
    contents = b"".join(path.read_bytes() for path in files) + "".join(texts).encode()
    assert PLACEHOLDER.encode() in contents
    assert KEY.encode() not in contents


def test_rules_and_secrets_last_through_sleep_and_pass_to_forks_alone(net, lab):
    thimble = net.scripted
    net.start("a.test:T", "b.test", "KEY@a.test:T")
    parents_ca = net.trusted()
    thimble("policy", "g", *net.flags("127.0.0.1:T", "a.test:T"))
    thimble("sleep", "g")
    del thimble.env["KEY"]
    thimble("fork", "g", "fork")
    for guest in ("g", "fork"):
        stream = net.connect("a.test", net.tls, guest).start_tls("a.test", cadata=parents_ca)
        stream.fetch("GET /", "a.test", f"Key: {PLACEHOLDER}")
        assert not net.knows("b.test", guest)
    assert [request["Key"] for request in net.tls.requests] == [KEY, KEY]

    thimble("snapshot", "g", saved := lab.path("saved"))
    thimble("start", "--from", saved, *net.flags("127.0.0.1:T", "GET https://b.test:T/*"), "clone")
    assert not net.knows("a.test", "clone")
    with pytest.raises(ssl.SSLCertVerificationError):
        net.connect("b.test", net.tls, "clone").start_tls("b.test", cadata=parents_ca)


def test_a_fork_cannot_shed_a_deny(net):
    net.start("-b.test")
    net.scripted("fork", "--net", "none", "--allow", "public", "g", "fork")
    assert (net.knows("a.test", "fork"), net.knows("b.test", "fork")) == (True, False)


def test_new_rules_close_what_they_do_not_permit(net):
    thimble = net.scripted
    thimble("start", "g")
    thimble("policy", "g", *net.flags("127.0.0.1", "a.test:P", "b.test:P", "a.test:T"))
    kept, closed = (net.connect(name, net.plain) for name in ("a.test", "b.test"))
    unread = net.secure("a.test")
    assert (kept.fetch("GET /", "a.test"), closed.fetch("GET /", "b.test")) == (200, 200)
    rules = ["127.0.0.1", "a.test:P", "GET https://a.test:T/*"]
    thimble("policy", "g", *net.flags(*rules))
    assert is_reset(closed)
    assert is_reset(unread)
    assert kept.fetch("GET /", "a.test") == 200
    assert json.loads(thimble("policy", "--json", "g"))["allow"] == list(net.flags(*rules))[1::2]
    assert "is not a rule" in thimble.refusal("policy", "g", "--allow", "a b")
    thimble("policy", "--offline", "g")
    assert is_reset(kept)
    assert (net.knows("a.test"), thimble("policy", "g")) == (False, "")


def test_half_closes_and_resets_pass_and_a_stalled_stream_holds_up_no_other(net, lab):
    accepted, done = queue.Queue(), queue.Queue()
    server = Server(lab, lambda connection: (accepted.put(connection), done.get()))
    net.start(f"a.test:{server.port}", f"127.0.0.1:{server.port}")

    def pair():
        return net.connect("a.test", server), accepted.get()

    stalled, flooder = pair()
    flooder.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        while True:
            flooder.send(bytes(1 << 16))

    guest, host = pair()
    host.sendall(b"SSH-2.0-first\r\n")
    host.shutdown(socket.SHUT_WR)
    assert guest.receive_all() == b"SSH-2.0-first\r\n"
    guest.send(b"EHLO me\r\n").send(b"")
    assert host.makefile("rb").read() == b"EHLO me\r\n"

    guest, host = pair()
    guest.send(b"\0ask").send(b"")
    assert host.makefile("rb").read() == b"\0ask"
    host.sendall(b"part")
    assert guest.receive() == b"part"
    host.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    host.close()
    assert is_reset(guest)

    guest, host = pair()
    guest.close()
    with pytest.raises(ConnectionResetError):
        host.recv(1)
    ends = [
        (e["outcome"], e["sent_bytes"], e["received_bytes"]) for e in net.events("egress_end", 3)
    ]
    assert ends == [("closed", 9, 15), ("reset", 4, 4), ("reset", 0, 0)]
    assert stalled.receive()


def test_a_message_that_is_no_request_passes_without_its_lines_end(net, lab):
    def echo(connection):
        while data := connection.recv(1 << 16):
            connection.sendall(data)

    port = Server(lab, echo).port
    net.start(f"a.test:{port}", f"127.0.0.1:{port}")
    for message in (b"ping", b"hello world", b"\x16\0\0\0\7\0 and a length"):
        assert net.connect("a.test", port).send(message).receive_until(message) == message
    stream = net.connect("a.test", port).send(b"GET / HT")
    stream.receive_until(b"HT")
    assert is_reset(stream.send(b"TP/1.1\r\nHost: b.test\r\n\r\n"))


def test_an_answer_arrives_whole_though_the_server_took_no_more(net, lab):
    answer, closed = b"x" * 20_000, queue.Queue()

    def refuse(connection):
        connection.recv(1)
        connection.sendall(answer)
        connection.close()
        closed.put(True)

    port = Server(lab, refuse).port
    net.start(f"127.0.0.1:{port}")
    stream = net.connect("127.0.0.1", port).send(bytes(60_000))
    closed.get()
    for _ in range(100):
        stream.socket.sendall(struct.pack("<I", 60_000) + bytes(60_000))
    assert stream.receive_until(answer) == answer
    assert is_reset(stream)


def test_a_guest_that_goes_after_a_half_close_is_noticed(net, lab):
    ended, done = queue.Queue(), queue.Queue()
    port = Server(lab, lambda connection: (ended.put(connection.recv(1)), done.get())).port
    net.start(f"127.0.0.1:{port}")
    stream = net.connect("127.0.0.1", port).send(b"")
    assert ended.get() == b""
    stream.close()
    assert net.events("egress_end", 1)[0]["outcome"] == "reset"


def test_streamed_replies_and_websockets_pass_at_once(net, lab):
    def serve(connection):
        head = connection.recv(4096)
        if b"Upgrade: websocket" in head:
            connection.sendall(
                b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\n"
            )
            connection.sendall(connection.recv(4096).upper())
        else:
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\ndata: %d\n\n" % (b"h2c" in head))
        connection.recv(1)

    port = Server(lab, serve, certificate=net.certificate[1]).port
    net.start(f"GET https://a.test:{port}/*", f"127.0.0.1:{port}")

    def ask(protocol):
        stream = net.connect("a.test", port).start_tls("a.test", cadata=net.trusted())
        head = (
            f"GET / HTTP/1.1\r\nHost: a.test\r\nConnection: upgrade\r\nUpgrade: {protocol}\r\n\r\n"
        )
        return stream.send(head.encode())

    assert ask("h2c").receive_until(b"\n\n").endswith(b"data: 0\n\n")
    tunnel = ask("websocket").send(b"\x81no http")
    assert tunnel.receive_until(b"\x81NO HTTP").startswith(b"HTTP/1.1 101")
    net.scripted("policy", "g", "--allow", f"GET https://a.test:{port}/x", "--allow", "127.0.0.1")
    assert is_reset(tunnel)


def test_the_hosts_proxy_is_used_but_for_its_exceptions(net, lab):
    heads = []

    def proxy(connection):
        heads.append(head := connection.recv(4096).decode())
        status = "403 No" if "blocked" in head else "200 OK"
        connection.sendall(f"HTTP/1.1 {status}\r\nContent-Length: 0\r\n\r\nhello".encode())

    url = f"http://me:p%40ss@a.test:{Server(lab, proxy).port}/"
    net.scripted.env |= {"HTTPS_PROXY": url, "http_proxy": url, "NO_PROXY": "x.test, .a.test"}
    net.start("far.test", "blocked.test", "api.a.test:P", "private.test")
    assert net.connect("far.test", 443).receive() == b"hello"
    assert net.connect("far.test", 80).fetch("GET /x", "far.test") == 200
    assert is_reset(net.connect("blocked.test", 443))
    assert is_reset(net.connect("private.test", 443))
    assert net.connect("api.a.test", net.plain).fetch("GET /", "api.a.test") == 200
    targets = ["CONNECT far.test:443", "GET http://far.test/x", "CONNECT blocked.test:443"]
    assert [head.partition(" HTTP/")[0] for head in heads] == targets
    assert all(f"Basic {base64.b64encode(b'me:p@ss').decode()}\r\n" in head for head in heads)
    net.scripted("policy", "g", "--allow", "public")
    assert is_reset(net.connect("far.test", 443))


def test_connections_are_capped_and_commands_go_on(net):
    net.start("a.test")
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    held = [socket.socket(socket.AF_UNIX) for _ in range(1000)]
    with contextlib.chdir(net.scripted.state / "g.guest/monitor"):
        for connection in held:
            connection.connect("vsock_1026")
    with pytest.raises(ConnectionError):
        net.trusted()
    assert "limit of 1000" in net.events("egress", 1)[0]["message"]
    assert net.scripted("exec", "g", "count") == "1"
    for connection in held:
        connection.close()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--allow", "a.test,b.test"], "one in each rule"),
        (["--allow", "a.*.test"], "no host's name"),
        (["--allow", "b\u00fccher.test"], "xn--"),
        (["--allow", "a.test:0"], "1 to 65535"),
        (["--allow", "*"], "write public"),
        (["--allow", "10.0.0.256"], "not an address"),
        (["--allow", "get https://a.test/"], "in capitals"),
        (["--allow", "ftp://a.test/"], "write an HTTP rule"),
        (["--deny", "GET https://a.test/?q"], "cannot have a query"),
        (["--net", "user", "--allow", "a.test"], "--allow a.test cannot be enforced beside --net"),
        (["--net", "user", "--deny", "10.0.0.1"], "--deny cannot be enforced"),
        (["--net", "user", "--secret", "KEY@a.test"], "--secret cannot be enforced"),
        (["--secret", KEY], "write VARIABLE@NAME"),
        (["--secret", f"KEY@a.test={KEY}"], "seen among the arguments"),
        (["--secret", "UNSET@a.test"], "not set here"),
        (["--secret", "LINES@a.test"], "holds a line break"),
        (["--secret", "KEY@a.test", "-e", "KEY"], "would give the guest its value"),
    ],
)
def test_a_bad_rule_is_refused_before_the_start(scripted, flags, message):
    scripted.env |= {"KEY": KEY, "LINES": f"{KEY}\r"}
    refusal = scripted.refusal("start", *flags, "g")
    assert (message in refusal, KEY in refusal) == (True, False), refusal
    scripted.wait_until_clean()


def test_a_proxy_that_cannot_be_used_is_named_without_its_password(scripted):
    scripted.env["https_proxy"] = f"socks5://me:{KEY}@127.0.0.1:1"
    scripted.attempt("start", "--allow", "a.test", "g")
    refusal = scripted.refusal("wait", "g")
    assert ("HTTPS_PROXY is not http://" in refusal, KEY in refusal) == (True, False)
