"""Images by name, without a guest: pulls, their failures, and the cache."""

import contextlib
import ctypes
import http.server
import json
import os
import random
import re
import signal
import socket
import ssl
import threading
from pathlib import Path

import pytest

from harness.image_registry import DOCKER_TYPES, layer_of, login, write
from harness.paths import BUILD
from harness.process import PATIENCE_S, run, wait_until

pytestmark = pytest.mark.native

BASE = layer_of({"base": random.Random(1).randbytes(3_000_000)})
ONE, TWO = layer_of({"one": b"1"}), layer_of({"two": b"2"})
FOREIGN = {"os": "linux", "architecture": "s390x"}


@pytest.fixture(scope="module")
def digests(image_registry):
    add = image_registry.add
    first, foreign = add("app:1", [BASE, ONE], Cmd=["one"]), add("app:s390x", [TWO], FOREIGN)
    image_registry.add_index("app:latest", [foreign, first])
    image_registry.add_index("app:foreign", [foreign])
    add("team/tool:1", [TWO])
    return {"1": first["digest"], "2": add("app:2", [BASE, TWO], Cmd=["two"])["digest"]}


@pytest.fixture
def user(lab, image_registry, digests):
    return image_registry.sandbox(lab)


class Mock(http.server.ThreadingHTTPServer):
    """Serves the registry's files. `faults` maps a part of a path to another answer."""

    def __init__(self, registry):
        super().__init__(("127.0.0.1", 0), MockHandler)
        self.registry, self.paths, self.faults = registry, [], {}
        self.is_stalled, self.may_go_on = threading.Event(), threading.Event()
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(registry.certificate, registry.key)
        self.address = f"127.0.0.1:{self.server_port}"

    def get_request(self):
        connection, peer = super().get_request()
        return self.tls.wrap_socket(connection, server_side=True) if self.tls else connection, peer

    def handle_error(self, *_):
        """Its clients are killed on purpose."""

    def fetches(self, layer):
        return sum(layer.digest in path for path in self.paths)


class MockHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        registry, body = self.server.registry, b"{}"
        if match := re.fullmatch(r"/v2/(.+)/(?:manifests|blobs)/(.+)", self.path):
            tag = registry.storage / f"repositories/{match[1]}/_manifests/tags/{match[2]}"
            digest = (tag / "current/link").read_text() if tag.exists() else match[2]
            body = registry.blob_path(digest.removeprefix("sha256:")).read_bytes()
        faults = [fault for part, fault in self.server.faults.items() if part in self.path]
        (faults[0] if faults else MockHandler.answer)(self, body)

    def answer(self, body, status=200, length=None):
        self.send_response(status)
        self.send_header("Content-Type", DOCKER_TYPES[0] if status == 200 else "application/json")
        self.send_header("Content-Length", length or len(body))
        self.send_header("Retry-After", 0)
        self.end_headers()
        self.wfile.write(body)

    def cut(self, body):
        self.answer(body[: len(body) // 2], length=len(body))

    def stall(self, body):
        self.cut(body)
        self.server.is_stalled.set()
        self.server.may_go_on.wait(PATIENCE_S)
        self.wfile.write(body[len(body) // 2 :])

    def log_message(self, *_):
        pass


def refusing(status, code, message):
    body = json.dumps({"errors": [{"code": code, "message": message}]}).encode()
    return lambda handler, _: handler.answer(body, status)


@pytest.fixture
def mock(image_registry, digests):
    with Mock(image_registry) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.may_go_on.set()
        server.shutdown()


@pytest.fixture
def mocked(lab, image_registry, mock):
    return image_registry.sandbox(lab, mock.address)


def pull(sandbox, reference):
    return json.loads(sandbox("image", "pull", "--json", reference))


def names(sandbox):
    return sandbox("image", "ls", "-q").split()


def stored(sandbox, folder):
    return {path.name for path in (sandbox.state / ".images/named" / folder).iterdir()}


def content(entry):
    return run("unsquashfs", "-ls", "-d", "", entry["path"]).split()


def settings_of(sandbox):
    return sandbox.home / ".config/containers/registries.conf"


def without_skopeo(sandbox):
    return sandbox.env | {"PATH": str(sandbox.home)}


def test_an_image_is_pulled_listed_and_removed(user, digests):
    result = user.attempt("image", "pull", "app:1")
    assert result.stderr.startswith("thimble: pulling docker.io/library/app:1\n")
    assert re.search(r'^status +"new"$', result.stdout, re.M)

    (entry,) = json.loads(user("image", "ls", "--json"))
    assert (entry["name"], entry["origin"], entry["digest"]) == ("app:1", "pull", digests["1"])
    assert content(entry) == ["/base", "/one"]
    assert re.fullmatch(rf"NAME .*\napp:1 +pull +3M +\S+Z +{digests['1']}", user("image", "ls"))
    assert json.loads(user("image", "inspect", "--json", "app:1"))["cmd"] == ["one"]

    assert "no image app:2" in user.refusal("image", "rm", "app:1", "app:2")
    removal = json.loads(user("image", "rm", "--json", "docker.io/app:1"))
    assert removal["removed"] == 1
    assert removal["freed_bytes"] > 6_000_000
    assert not any(stored(user, folder) for folder in ("tags", "images", "blobs/sha256", "work"))


def test_dockers_spellings_digests_and_platforms(user, image_registry, digests):
    spellings = ["app", "library/app", "docker.io/app:latest", "index.docker.io/library/app"]
    assert [pull(user, name)["status"] for name in spellings] == ["new"] + ["unchanged"] * 3
    assert pull(user, "app")["digest"] == digests["1"]
    assert content(pull(user, f"app:ignored@{digests['2']}")) == ["/base", "/two"]
    direct = f"{image_registry.address}/team/tool:1"
    assert pull(user, "team/tool:1")["path"] == pull(user, direct)["path"]
    assert names(user) == [direct, "app:latest", f"app@{digests['2']}", "team/tool:1"]


@pytest.mark.parametrize(
    ("reference", "cure"),
    [
        ("", "lower case"),
        ("App", "lower case"),
        ("a b", "lower case"),
        ("a//b", "lower case"),
        ("team/../app", "lower case"),
        ("--tls-verify=false", "lower case"),
        ("-host.test/app", "HOST:PORT"),
        ("oci:/tmp/layout", "HOST:PORT"),
        ("docker://app", "leave out"),
        ("./app.tar", "--rootfs"),
        ("app:", "a tag has"),
        ("app:1\r", "a tag has"),
        ("app@sha256:12", "64 hexadecimal"),
        ("a" * 250, "limit of 255"),
        ("a" * 100_000, "limit of 255"),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_no_name_never_reaches_skopeo(user, reference, cure):
    assert cure in user.refusal("image", "pull", "--", reference, env=without_skopeo(user))
    assert cure in user.refusal("run", f"--image={reference}", env=without_skopeo(user))


def test_the_options_must_fit_together(user):
    assert "leave one out" in user.refusal("run", "--image", "app", "--rootfs", ".")
    assert "leave out --image or --from" in user.refusal("run", "--image", "app", "--from", ".")
    assert "add --image" in user.refusal("run", "--pull", "never")
    assert "missing, always or never" in user.refusal("run", "--image", "app", "--pull", "yes")


@pytest.mark.parametrize(
    "form",
    [
        '[aliases]\n  # "short" = "no"\n  "short" = "{}"  # ours\n',
        "[ aliases ]\r\nshort='{}'",
        '[aliases]\n"shorter" = "localhost/no"\n"short" = "{}"\n[other]\nshort = "no"\n',
    ],
)
def test_an_alias_applies(user, image_registry, form):
    target, drop_ins = f"{image_registry.address}/team/tool", Path(f"{settings_of(user)}.d")
    write(drop_ins / "1.conf", '[aliases]\nshort = "docker.io/library/app"\n')
    write(drop_ins / "2.conf", form.format(target))
    assert pull(user, "short:1")["name"] == f"{target}:1"

    write(drop_ins / "3.conf", '[aliases]\nshort = ""\n')
    assert "pulling docker.io/library/short:1" in user.refusal("image", "pull", "short:1")
    write(drop_ins / "3.conf", f'aliases.short = "{target}"\n')
    assert "3.conf, line 1: write the aliases" in user.refusal("image", "pull", "short:1")


@contextlib.contextmanager
def closed_port():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unheard.getsockname()[1]}"


def test_a_mirror_stands_in_for_a_registry_that_cannot_be_reached(user, image_registry):
    with closed_port() as address:
        redirect = f'[[registry]]\nprefix = "docker.io"\nlocation = "{address}"\n'
        write(settings_of(user), redirect)
        assert f"cannot be reached; check the name {address}," in user.refusal(
            "image", "pull", "app"
        )
        mirror = f'[[registry.mirror]]\nlocation = "{image_registry.address}"\n'
        write(settings_of(user), redirect + mirror)
        assert pull(user, "app")["name"] == "app:latest"


def test_a_wrong_login_and_its_cure(user, image_registry):
    address = image_registry.address
    write(user.home / ".docker/config.json", login(address, "wrong"))
    assert f"refused yours; check the name, and run `skopeo login {address}`" in user.refusal(
        "image", "pull", "app"
    )
    run("skopeo", "login", "-u", "reader", "-p", "open sesame", address, env=user.env)
    assert pull(user, "app")["status"] == "new"


def test_failures_at_a_real_registry(user, image_registry):
    assert "no image with that name and tag" in user.refusal("image", "pull", "app:3")
    assert "no image with that name and tag" in user.refusal("run", "--image", "unauthorized")
    assert "not built for this host" in user.refusal("image", "pull", "app:foreign")
    assert "is for linux/s390x" in user.refusal("image", "pull", "app:s390x")
    assert "apt install skopeo" in user.refusal("run", "--image", "app", env=without_skopeo(user))

    write(user.home / ".docker/config.json", "{")
    assert "logins cannot be read" in user.refusal("image", "pull", "app")
    (user.home / ".docker/config.json").unlink()
    certificate = f".config/containers/certs.d/{image_registry.address}/ca.crt"
    (user.home / certificate).unlink()
    assert re.search(f"not trusted; .* ~/{certificate}", user.refusal("image", "pull", "app"))
    assert names(user) == []


@pytest.mark.parametrize(
    ("part", "fault", "message"),
    [
        ("manifests", refusing(429, "TOOMANYREQUESTS", "slow down"), "rate limit is reached"),
        (BASE.digest, refusing(429, "TOOMANYREQUESTS", "slow down"), "rate limit is reached"),
        ("manifests", refusing(403, "DENIED", "\x1b[2J\nno"), "may not read it"),
        ("manifests", refusing(503, "UNAVAILABLE", "later"), "try again later"),
        (BASE.digest, MockHandler.cut, "cut short; pull again"),
        (BASE.digest, lambda handler, body: handler.answer(body[::-1]), "not match its digest"),
    ],
    ids=["limit", "limit-on-layer", "denied", "down", "cut", "altered"],
)
def test_a_failed_pull_says_why_and_the_next_one_works(mock, mocked, part, fault, message):
    mock.faults[part] = fault
    refusal = mocked.refusal("image", "pull", "-q", "app:1")
    assert message in refusal
    assert refusal.removesuffix("\n").isprintable()
    assert not (names(mocked) or stored(mocked, "work"))
    assert BASE.digest not in stored(mocked, "blobs/sha256")

    mock.faults.clear()
    assert content(pull(mocked, "app:1")) == ["/base", "/one"]


def test_a_registry_without_tls(mock, mocked):
    mock.tls = None
    assert f"`insecure = true` for {mock.address} " in mocked.refusal("image", "pull", "app:1")
    write(settings_of(mocked), settings_of(mocked).read_text() + "insecure = true\n")
    assert pull(mocked, "app:1")["status"] == "new"


@pytest.mark.parametrize("call", ["fsync", "pwritev", "symlinkat"], ids=["fetch", "unpack", "name"])
def test_a_full_disk(user, call):
    full = ["strace", "-f", "-o/dev/null", f"-etrace={call}", f"-einject={call}:error=ENOSPC"]
    roomy, user.command = user.command, [*full, *user.command]
    assert f"holds {user.state}/.images/named is full" in user.refusal("image", "pull", "app:1")
    user.command = roomy
    assert not (names(user) or stored(user, "work") or stored(user, "images"))
    assert content(pull(user, "app:1")) == ["/base", "/one"]


def test_layers_are_fetched_once_and_go_with_their_last_image(mock, mocked):
    for reference in "app:1", "app:2", "app:1":
        pull(mocked, reference)
    assert [mock.fetches(layer) for layer in (BASE, ONE, TWO)] == [1, 1, 1]

    mocked("image", "rm", "app:1")
    assert stored(mocked, "blobs/sha256") & {BASE.digest, ONE.digest} == {BASE.digest}
    mocked("image", "prune", "--older-than", "1h")
    assert names(mocked) == ["app:2"]
    os.utime(pull(mocked, "app:2")["path"], (0, 0))
    assert json.loads(mocked("image", "prune", "--json", "--older-than", "1h"))["removed"] == 1
    assert not (names(mocked) or stored(mocked, "blobs/sha256"))


def test_a_tag_that_has_moved_leaves_nothing_behind(user, image_registry):
    image_registry.add("moving", [BASE, ONE])
    pull(user, "moving")
    image_registry.add("moving", [BASE, TWO])
    assert content(pull(user, "moving")) == ["/base", "/two"]
    assert len(stored(user, "images")) == 1
    assert ONE.digest not in stored(user, "blobs/sha256")


def test_a_pull_mends_a_damaged_cache(user):
    image = Path(pull(user, "app:1")["path"])
    image.unlink()
    image.write_bytes(b"damaged")
    (image.parents[1] / "blobs/sha256" / ONE.digest).write_bytes(bytes(len(ONE.content)))
    assert "damaged; pull or commit it again" in user.refusal("run", "--image", "app:1")
    assert "does not match its digest" in user.refusal("image", "pull", "app:1")
    assert content(pull(user, "app:1")) == ["/base", "/one"]


def root_is_found(sandbox, *flags, **options):
    """A start opens its root first, so it need not go on to boot."""
    return "cannot open disk" in sandbox.refusal("run", *flags, "--disk", "missing", **options)


def test_a_start_asks_the_registry_only_as_pull_says(mock, mocked, digests):
    assert "thimble image pull app:1" in mocked.refusal("run", "--image=app:1", "--pull=never")
    assert mock.paths == []
    assert root_is_found(mocked, "--image=app:1")

    mock.paths.clear()
    for flags in ["--image=app:1"], ["--image", f"app@{digests['1']}", "--pull=never"]:
        assert root_is_found(mocked, *flags, env=without_skopeo(mocked))
    assert mock.paths == []
    assert root_is_found(mocked, "--image=app:1", "--pull=always")
    assert "/v2/library/app/manifests/1" in mock.paths


def test_pulls_at_once_share_the_work_and_outlast_a_prune(mock, mocked):
    mock.faults[BASE.digest] = MockHandler.stall
    first = mocked.spawn("image", "pull", "app:1")
    first.stderr.wait_for(r"downloading: 1 MiB")
    second = mocked.spawn("image", "pull", "app:1")
    second.stderr.wait_for("pulling")
    assert content(pull(mocked, "team/tool:1")) == ["/two"]
    mocked("image", "prune")
    mock.may_go_on.set()

    first.succeed()
    second.succeed()
    assert [mock.fetches(layer) for layer in (BASE, ONE)] == [1, 1]
    assert [content(entry) for entry in json.loads(mocked("image", "ls", "--json"))] == [
        ["/base", "/one"]
    ]
    assert TWO.digest not in stored(mocked, "blobs/sha256")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["INT", "KILL"])
@pytest.mark.parametrize("command", ["image pull", "run --image"])
def test_an_interrupted_pull_ends_skopeo_and_keeps_whole_layers(mock, mocked, command, number):
    mock.faults[BASE.digest] = MockHandler.stall
    process = mocked.spawn(*command.split(), "app:1")
    assert mock.is_stalled.wait(PATIENCE_S)
    wait_until(lambda: list(mocked.state.glob(f".images/named/blobs/sha256/{ONE.digest}")))
    process.send_signal(number)
    assert process.wait() == -number
    mocked.wait_until_clean()
    assert number == signal.SIGKILL or not stored(mocked, "work")

    mock.faults.clear()
    assert content(pull(mocked, "app:1")) == ["/base", "/one"]
    assert mock.fetches(ONE) == 1
    assert not stored(mocked, "work")


def test_doctor_notes_a_missing_skopeo(user):
    """The state directory is unusable, so that it boots no guest."""
    environment = without_skopeo(user) | {"THIMBLE_STATE_DIR": os.devnull}
    report = user.attempt("doctor", env=environment).stdout
    assert re.search(r"^warning +skopeo +--image cannot pull.*\n.*skopeo package", report, re.M)


class LibraryError(ctypes.Structure):
    _fields_ = (("code", ctypes.c_int), ("message", ctypes.c_char * 1024))


def test_the_library_pulls_lists_and_removes(user, monkeypatch, digests):
    for name in os.environ.keys() - user.env.keys():
        monkeypatch.delenv(name)
    for name, value in user.env.items():
        monkeypatch.setenv(name, value)
    library, error = ctypes.CDLL(str(next(BUILD.glob("lib*/libthimble.so")))), LibraryError()
    library.thimble_image_pull.restype = library.thimble_image_list.restype = ctypes.c_char_p
    reader, writer = os.pipe()

    assert json.loads(library.thimble_image_pull(b"app:1", writer, None))["digest"] == digests["1"]
    os.close(writer)
    with open(reader) as progress:
        assert "pulling" in progress.read()
    assert library.thimble_image_pull(b"app:3", -1, ctypes.byref(error)) is None
    assert error.message.startswith(b"cannot pull app:3: the registry has no image")
    assert [entry["name"] for entry in json.loads(library.thimble_image_list(None))] == ["app:1"]
    assert library.thimble_image_remove(b"app:1", None) == 0
    assert library.thimble_image_remove(b"app:1", ctypes.byref(error)) == -1
    assert error.code == 3
    assert library.thimble_image_list(None) == b"[]"
