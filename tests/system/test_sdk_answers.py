"""What the Python package makes of a hostile guest's answers."""

import json
import tracemalloc

import pytest

import thimble as sdk
from thimble._code import _parse
from thimble._waits import finish

pytestmark = pytest.mark.native

ANSWER = {"stdout": "", "stderr": "", "text": None, "traceback": None}
ANSWER |= {"figures": [], "truncated": False}
FLOOD_BYTES = 4 << 20


class Liar:
    """A guest whose commands all print the same."""

    def __init__(self, stdout):
        self.result = sdk.Result(0, 0, False, False, "", [], [], stdout, b"", False)

    async def run(self, *_, **__):
        return self.result


def answer(**fields):
    return json.dumps(ANSWER | fields).encode()


def assert_is_refused_cheaply(work):
    tracemalloc.start()
    try:
        with pytest.raises(sdk.ThimbleError):
            work()
        assert tracemalloc.get_traced_memory()[1] < 4 * FLOOD_BYTES
    finally:
        tracemalloc.stop()


BAD_ANSWERS = {
    "empty": b"",
    "deep": b"[" * 30_000,
    "many lists": b"[" + b"[]," * (FLOOD_BYTES // 3) + b"[]]",
    "many texts": b"[" + b'"ab",' * (FLOOD_BYTES // 5) + b'""]',
    "lists after a backslash": b'["\\\\",' + b"[]," * (FLOOD_BYTES // 3) + b'""]',
    "UTF-16": ('["\u2022",' + "[]," * (FLOOD_BYTES // 6) + '""]').encode("utf-16"),
    "a number": answer(stdout=1),
    "a long text": answer(text="x" * (2 << 20)),
    "a figure that is no text": answer(figures=[1]),
    "a figure that is no PNG": answer(figures=["PHN2Zz4="]),
}
BAD_LISTINGS = {
    "short": b"1 2 3\0",
    "a path": b"1 2 3 4 5 6 ../up\0",
    "a negative size": b"1 -2 3 4 5 6 name\0",
    "a huge time": b"1 2 " + b"9" * 4000 + b" 4 5 6 name\0",
    "many entries": b"1 2 3 4 5 6 a\0" * (FLOOD_BYTES // 14),
    "many ends": bytes(FLOOD_BYTES),
}


@pytest.mark.parametrize("case", BAD_ANSWERS)
def test_a_bad_answer_to_code_is_refused(case):
    assert_is_refused_cheaply(lambda: _parse(BAD_ANSWERS[case]))


@pytest.mark.parametrize("case", BAD_LISTINGS)
def test_a_bad_listing_is_refused(case):
    assert_is_refused_cheaply(lambda: finish(sdk.AsyncFiles(Liar(BAD_LISTINGS[case])).list()))


def test_any_text_of_an_answer_arrives_and_can_be_encoded():
    noisy = '\\"[{é😀\\' * 100_000
    result = _parse(answer(stdout=noisy, text="", traceback="\ud800"))
    assert (result.stdout, result.text, result.traceback) == (noisy, "", "\\ud800")


def test_the_guest_does_not_choose_the_name_of_a_stat():
    info = finish(sdk.AsyncFiles(Liar(b"1 2 -3 4 5 6 ../../up\0")).stat("/some/file"))
    assert (info.name, info.mtime_ns) == ("file", -3 * 10**9 + 4)
