"""Web sites for a guest's relay to reach, and a client that speaks to that relay as init does."""

import contextlib
import json
import os
import socket
import socketserver
import ssl
import struct
import threading
from http.server import BaseHTTPRequestHandler

from harness.process import PATIENCE_S, run

LOOK_UP, CONNECT, CERTIFICATES = 1, 2, 3
# Addresses for documentation, which count as public. NameServer routes them to the rig itself.
PUBLIC, PUBLIC_V6 = "203.0.113.7", "2001:db8:7::7"
IP_FREEBIND = 15
HOST_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "ssl_cert_file")


def make_certificate(folder, names):
    """A CA, and a server's certificate and key from it. Returns the paths of those two files."""
    folder.mkdir()
    ca, key, server = folder / "ca.pem", folder / "ca.key", folder / "server.pem"
    new = ["openssl", "req", "-x509", "-noenc", "-newkey", "ec"]
    new += ["-pkeyopt", "ec_paramgen_curve:P-256"]
    run(*new, "-subj", "/CN=Test CA", "-addext", "keyUsage=keyCertSign", "-keyout", key, "-out", ca)
    alternatives = "subjectAltName=" + ",".join(f"DNS:{name}" for name in names)
    extensions = ["-addext", alternatives, "-addext", "basicConstraints=CA:FALSE"]
    signed = ["-CA", ca, "-CAkey", key, "-subj", "/CN=site", *extensions]
    server.write_text(run(*new, *signed, "-keyout", "-"))
    return ca, server


class Server(socketserver.ThreadingTCPServer):
    """`serve(socket)` runs for each connection, on a thread of its own."""

    daemon_threads = allow_reuse_address = True
    request_queue_size = 1024

    def __init__(self, lab, serve, address=("127.0.0.1", 0), certificate=None):
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        super().__init__(address, None)
        self.serve, self.port, self.tls = serve, self.server_address[1], None
        if certificate:
            self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self.tls.load_cert_chain(certificate)
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        lab.defer(self.server_close)
        lab.defer(self.shutdown)

    def server_bind(self):
        self.socket.setsockopt(socket.IPPROTO_IP, IP_FREEBIND, 1)
        super().server_bind()

    def finish_request(self, request, _):
        with contextlib.suppress(OSError), self.wrap(request) as connection:
            self.serve(connection)

    def wrap(self, request):
        return self.tls.wrap_socket(request, server_side=True) if self.tls else request


class Echo(BaseHTTPRequestHandler):
    """Answers with the request as JSON, and keeps that in its server's `requests`."""

    protocol_version = "HTTP/1.1"

    def read_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def do_GET(self):
        seen = {"line": self.requestline, "body": self.read_body().decode(), **self.headers}
        self.server.append(seen)
        body = json.dumps(seen).encode()
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body if self.command != "HEAD" else b"")

    do_HEAD = do_POST = do_DELETE = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


def web_server(lab, **options):
    requests = []
    server = Server(lab, lambda connection: Echo(connection, ("", 0), requests), **options)
    server.requests = requests
    return server


class NameServer:
    """For the rig. Every name is at PUBLIC, which is none of the host's own addresses."""

    address = "127.83.0.1"

    def __init__(self, lab):
        self.asked, self.socket = [], socket.socket(type=socket.SOCK_DGRAM)
        self.socket.bind((self.address, 53))
        lab.defer(self.socket.close)
        lab.defer(lambda: self.socket.sendto(b"", (self.address, 53)))
        for address in (PUBLIC, PUBLIC_V6):
            run("ip", "route", "replace", "local", address, "dev", "lo")
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        with contextlib.suppress(OSError):
            while (received := self.socket.recvfrom(512))[0]:
                self.socket.sendto(self.answer(received[0]), received[1])

    def answer(self, query):
        labels, end = [], 12
        while length := query[end]:
            labels.append(query[end + 1 :][:length].decode())
            end += length + 1
        self.asked.append(".".join(labels))
        wants_ipv4 = query[end + 2] == 1
        record = struct.pack(">HHHIH", 0xC00C, 1, 1, 60, 4) + socket.inet_aton(PUBLIC)
        header = query[:2] + struct.pack(">5H", 0x8180, 1, wants_ipv4, 0, 0)
        return header + query[12 : end + 5] + record * wants_ipv4


def use_names(sandbox, hosts, resolver=None, as_user=()):
    """Gives the sandbox's commands these /etc/hosts entries, and no resolver but this one."""
    (hosts_file := sandbox.lab.path("hosts")).write_text(
        "".join(f"{address} {name}\n" for name, address in hosts.items())
    )
    (settings := sandbox.lab.path("resolv.conf")).write_text(
        f"nameserver {resolver}\n" if resolver else "options attempts:0\n"
    )
    script = (
        f'mount -B {hosts_file} /etc/hosts && mount -B {settings} /etc/resolv.conf && exec "$@"'
    )
    own_user = ["--map-root-user"] if os.geteuid() else []
    sandbox.command[:0] = ["unshare", *own_user, "--mount", "sh", "-c", script, "-", *as_user]
    for name in [name for name in sandbox.env if name.lower() in HOST_VARIABLES]:
        del sandbox.env[name]


class Stream:
    """The chunks of protocol/chunks.h, and TLS on top of them once start_tls() has been called."""

    def __init__(self, sandbox, guest, kind, host="", port=0):
        self.socket, self.tls = socket.socket(socket.AF_UNIX), None
        self.socket.settimeout(PATIENCE_S)
        folder = os.open(sandbox.state / f"{guest}.guest/monitor", os.O_PATH)
        self.socket.connect(f"/proc/self/fd/{folder}/vsock_1026")
        os.close(folder)
        self.socket.sendall(struct.pack("<BxH254s", kind, port, host.encode()))
        self.input = self.socket.makefile("rb")

    def close(self):
        self.input.close()
        self.socket.close()

    def send_chunk(self, data):
        """An empty one ends the stream."""
        with contextlib.suppress(BrokenPipeError):
            self.socket.sendall(struct.pack("<I", len(data)) + data)

    def receive_chunk(self):
        if len(length := self.input.read(4)) < 4:
            raise ConnectionResetError
        return self.input.read(int.from_bytes(length, "little"))

    def start_tls(self, name, **trusted):
        context, self.incoming, self.outgoing = (
            ssl.create_default_context(**trusted),
            ssl.MemoryBIO(),
            ssl.MemoryBIO(),
        )
        context.check_hostname = bool(name)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        self.tls = context.wrap_bio(self.incoming, self.outgoing, server_hostname=name)
        self.drive(self.tls.do_handshake)
        return self

    def drive(self, action):
        while True:
            try:
                return action()
            except ssl.SSLWantReadError:
                pass
            finally:
                if self.outgoing.pending:
                    self.send_chunk(self.outgoing.read())
            if not (data := self.receive_chunk()):
                return b""
            self.incoming.write(data)

    def send(self, data):
        self.drive(lambda: self.tls.write(data)) if self.tls else self.send_chunk(data)
        return self

    def receive(self):
        return self.drive(lambda: self.tls.read(1 << 16)) if self.tls else self.receive_chunk()

    def receive_until(self, end):
        data = b""
        while end not in data:
            assert (more := self.receive()), data
            data += more
        return data

    def receive_all(self):
        return b"".join(iter(self.receive, b""))

    def fetch(self, request, host, *headers, body=""):
        """Returns the status. The body is in `self.body`."""
        self.send(
            "\r\n".join([f"{request} HTTP/1.1", f"Host: {host}", *headers, "", body]).encode()
        )
        head, _, self.body = self.receive_until(b"\r\n\r\n").partition(b"\r\n\r\n")
        length = int(head.split(b"Content-Length: ")[1].split()[0]) * (request[:4] != "HEAD")
        while len(self.body) < length:
            self.body += self.receive()
        return int(head.split()[1])
