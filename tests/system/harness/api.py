"""A client of the control API, on Python's own HTTP library."""

import http.client
import json
import socket

from harness.lab import INITRAMFS, is_listening
from harness.paths import KERNEL
from harness.process import PATIENCE_S, wait_until


def unix_connect(path):
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(PATIENCE_S)
    connection.connect(str(path))
    return connection


class Api(http.client.HTTPConnection):
    """One connection, kept alive. Paths in a body become strings."""

    def __init__(self, path):
        super().__init__("localhost")
        self.path = path
        wait_until(lambda: is_listening(path), "the API's socket")

    def connect(self):
        self.sock = unix_connect(self.path)

    def call(self, method, path, body=None):
        """Returns the status and the parsed answer."""
        text = None if body is None else json.dumps(body, default=str).encode()
        self.request(method, path, text, {"Content-Type": "application/json"})
        response = self.getresponse()
        return response.status, json.loads(response.read() or "null")

    def expect(self, status, method, path, body=None):
        actual, answer = self.call(method, path, body)
        assert actual == status, f"{method} {path} {body}: {actual} {answer}"
        return answer

    def get(self, path):
        return self.expect(200, "GET", path)

    def put(self, route, /, **body):
        self.expect(204, "PUT", route, body)

    def patch(self, route, /, **body):
        self.expect(204, "PATCH", route, body)

    def refusal(self, method, route, /, **body):
        return self.expect(400, method, route, body)["fault_message"]

    def action(self, name):
        self.put("/actions", action_type=name)

    def use_test_kernel(self, boot_args=""):
        self.put(
            "/boot-source", kernel_image_path=KERNEL, initrd_path=INITRAMFS, boot_args=boot_args
        )


def serve(lab, *flags, **options):
    """Starts a monitor with an API. Returns the monitor and a client."""
    path = lab.path("api")
    monitor = lab.monitor("--api-sock", path, *flags, **options)
    api = Api(path)
    lab.defer(api.close)
    return monitor, api


def boot_and_serve(lab, *flags, **options):
    """The same, with the BusyBox guest up."""
    monitor, api = serve(lab, "--kernel", KERNEL, "--initrd", INITRAMFS, *flags, **options)
    return monitor.wait_ready(), api
