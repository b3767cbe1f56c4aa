"""tests/system/guest/churn.c, as a detached command of a guest."""

from harness.paths import BUILD

CHURN = BUILD / "tests/system/churn"


def read_line(sandbox, name, number):
    script = f"""until [ $(wc -l </churn.log) -ge {number} ]; do sleep 0.05; done
        sed -n {number}p /churn.log"""
    return sandbox.sh(name, script)


def start_churn(sandbox, name, *arguments):
    """Returns once it has filled its memory."""
    sandbox("cp", CHURN, f"{name}:/churn")
    sandbox.sh(name, "touch /churn.log")
    command = f"exec /churn {' '.join(map(str, arguments))} >>/churn.log 2>&1"
    sandbox("exec", "-d", name, "--", "sh", "-c", command)
    assert read_line(sandbox, name, 1) == "ready"


def check_churn(sandbox, name):
    """Has it check every byte. Returns how many turns it has made."""
    lines = sandbox.sh(name, "wc -l </churn.log; killall -USR1 churn || cat /churn.log")
    assert lines.isdigit(), lines
    verdict = read_line(sandbox, name, int(lines) + 1)
    assert verdict.startswith("right "), verdict
    return int(verdict.split()[1])
