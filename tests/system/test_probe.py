"""The other tests trust the probe to notice damaged data."""

import socket

import pytest

from harness.paths import PROBE

pytestmark = pytest.mark.native


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        ("cat", ""),
        ("tr a b", "wrong data"),
        ("head -c 299999", "ends at byte 299999"),
        ("tail -c +9", "wrong data"),
        ("(cat; echo)", "longer"),
    ],
)
def test_a_damaged_stream_is_noticed(lab, damage, complaint):
    pipeline = lab.spawn(
        "sh", "-c", f'"$0" send - 7 300000 | {damage} | "$0" receive - 7 300000', PROBE
    )
    assert pipeline.wait() == (1 if complaint else 0)
    assert complaint in pipeline.stderr.text
    assert bool(complaint) == bool(pipeline.stderr.text)


@pytest.mark.parametrize(("seed", "status"), [(7, 0), (8, 1)])
def test_taking_a_stream_checks_it_without_waiting_for_its_end(lab, seed, status):
    sender = lab.probe("send", "-", 7, 3000)
    sender.succeed()
    taker = lab.probe("take", "-", seed, 3000)
    taker.popen.stdin.write(sender.stdout.data)
    assert taker.wait() == status


def test_a_stream_that_is_given_ends_only_after_its_taker(lab):
    giver = lab.probe("give", f"unix-listen:{lab.dir}/socket", 7, 3000)
    with socket.socket(socket.AF_UNIX) as taker:
        taker.connect(f"{lab.dir}/socket")
        assert len(taker.recv(3000, socket.MSG_WAITALL)) == 3000
        taker.send(b"x")  # It is still there to object.
        assert (giver.wait(), "longer than 0" in giver.stderr.text) == (1, True)


@pytest.mark.parametrize(("seed", "status"), [(1, 0), (2, 1)])
def test_an_exchange_needs_the_same_seed_on_both_sides(lab, seed, status):
    server = lab.probe("exchange", f"unix-listen:{lab.dir}/socket", 1, 1_000_001, 3)
    client = lab.probe("exchange", f"unix:{lab.dir}/socket", seed, 1_000_001, 3)
    assert (server.wait(), client.wait()) == (status, status)
