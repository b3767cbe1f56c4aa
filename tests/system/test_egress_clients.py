"""Debian's own programs, with no proxy setting, reach sites through name rules and use a secret."""

import base64
from types import SimpleNamespace

import pytest

from harness.paths import BUILD
from harness.process import AS_TESTER, PATIENCE_S, run
from harness.repositories import GIT_AUTHOR, GIT_ENV, GREETING, Repositories
from harness.sandbox import Sandbox
from harness.sites import PUBLIC, NameServer, Server, make_certificate, use_names

pytestmark = pytest.mark.slow

# The relay passes TLS to the first as it is, and ends TLS to the second, which wants the key.
OPEN, LOCKED = "open.test", "locked.test"
KEY = "the-real-key"
BEARER, BASIC = f"Bearer {KEY}", "Basic " + base64.b64encode(f"me:{KEY}".encode()).decode()

# Each prints GREETING last. None is left to its default registry.
PLAIN = {
    "curl": f"curl -fsS https://{OPEN}/",
    "git": f"git clone -q https://{OPEN}/greeting.git; cat greeting/greeting",
    "pip": f"pip install --index-url https://{OPEN}/simple greeting; python3 -m greeting",
    **{
        f"apt-{scheme}": f"""echo 'deb [trusted=yes] {scheme}://{OPEN}/ ./' >/etc/apt/sources.list
            rm -f /var/lib/apt/lists/*Release /var/lib/apt/lists/*Packages* /etc/greeting
            apt-get update --error-on=any; apt-get clean
            apt-get install --reinstall -y greeting; cat /etc/greeting"""
        for scheme in ("http", "https")
    },
    "npm": f"""npm install --registry https://{OPEN}/npm/ greeting
        node -e 'require("greeting")'""",
    "requests": f"""python3 -c 'import requests; print(requests.get("https://{OPEN}/").text)'""",
    "fetch": f"""node -e 'fetch("https://{OPEN}/").then(r => r.text()).then(console.log)'""",
    "musl": f"musl-client {OPEN}",
}
WITH_SECRET = {
    "curl": (BEARER, f'curl -fsS -H "Authorization: Bearer $KEY" https://{LOCKED}/'),
    "curl-basic": (BASIC, f'curl -fsS -u "me:$KEY" https://{LOCKED}/'),
    "requests": (
        BEARER,
        f"""python3 -c 'import os, requests
headers = dict(Authorization="Bearer " + os.environ["KEY"])
print(requests.get("https://{LOCKED}/", headers=headers).text)'""",
    ),
    "fetch": (
        BEARER,
        f"""node -e 'const headers = {{Authorization: "Bearer " + process.env.KEY}}
        fetch("https://{LOCKED}/", {{headers}}).then(r => r.text()).then(console.log)'""",
    ),
}


@pytest.fixture(scope="module")
def world(module_lab, clients_image):
    """The sites, and one guest of the ordinary user's."""
    lab = module_lab
    names, thimble = NameServer(lab), Sandbox(lab)
    ca, certificate = make_certificate(lab.path("keys"), [OPEN, LOCKED])
    sites = Repositories(lab, f"https://{OPEN}", {LOCKED: (BEARER, BASIC)})
    Server(lab, sites.serve, (PUBLIC, 80))
    Server(lab, sites.serve, (PUBLIC, 443), certificate)

    user = [f"--reuid={AS_TESTER['user']}", f"--regid={AS_TESTER['group']}", "--groups=kvm"]
    use_names(thimble, {}, names.address, ["setpriv", *user])
    thimble.env |= {"KEY": KEY, "SSL_CERT_FILE": str(ca)}
    root = ["--rootfs", clients_image, "--memory", "512M"]
    musl = ["-v", f"{BUILD}/tests/system/musl-client:/usr/bin/musl-client:ro"]
    rules = ["--allow", OPEN, "--allow", LOCKED, "--secret", f"KEY@{LOCKED}"]
    thimble.start("box", *root, *musl, *rules)
    assert "proxy" not in thimble("exec", "box", "env").lower()
    return SimpleNamespace(thimble=thimble, sites=sites)


def greet(world, script):
    """Runs a script that must print the greeting. Returns what the server saw of its requests."""
    world.sites.seen.clear()
    command = ["sh", "-ec", f"cd $(mktemp -d); {script}"]
    # npm alone takes a minute of the emulator's CPU.
    result = world.thimble.attempt("exec", "box", *command, timeout=5 * PATIENCE_S)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.strip().endswith(GREETING), result.stdout + result.stderr
    assert "thimble:" not in result.stderr
    return set(world.sites.seen)


@pytest.mark.parametrize("client", PLAIN)
def test_a_client_works_through_a_name_rule(world, client):
    assert greet(world, PLAIN[client]) == {(OPEN, None)}


@pytest.mark.parametrize("client", WITH_SECRET)
def test_a_client_uses_a_key_that_it_does_not_have(world, client):
    wanted, script = WITH_SECRET[client]
    assert greet(world, f'test "$KEY" != {KEY}; {script}') == {(LOCKED, wanted)}


def test_git_clones_and_pushes_with_a_secret(world):
    script = f"""git clone -q "https://me:$KEY@{LOCKED}/greeting.git" .
        git {" ".join(GIT_AUTHOR)} commit -q --allow-empty -m Reply
        git push -q origin HEAD:refs/heads/reply; cat greeting"""
    # Git sends its password only once it has been asked for one.
    assert greet(world, script) - {(LOCKED, None)} == {(LOCKED, BASIC)}
    log = ["log", "--format=%s", "reply"]
    assert (
        run("git", "-C", world.sites.root / "greeting.git", *log, env=GIT_ENV) == "Reply\nGreet\n"
    )


def test_another_allowed_site_gets_only_the_placeholder(world):
    script = f'curl -fsS -H "Authorization: $KEY" https://{OPEN}/'
    assert greet(world, script) == {(OPEN, "THIMBLE_SECRET_KEY_PLACEHOLDER")}
