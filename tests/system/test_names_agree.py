"""The library, the command, a policy, both packages and the manual call each thing by one name."""

import ctypes
import json
import re
import subprocess

import pytest

import thimble as sdk
from harness.paths import BUILD, ROOT, THIMBLE
from thimble import _library, options

pytestmark = pytest.mark.native

HEADER = (ROOT / "host/include/thimble.h").read_text()
NODE = ROOT / "sdk/node/src"

# The functions of a guest that the packages have no use for, and why.
NOT_IN_PACKAGES = {
    "abandon": "is for a program that is about to exit",
    "migrate": "takes descriptors; they call migrate_through",
    "wait": "events() follows the record to its end",
}
# The subcommands whose method has another name, or is none of a sandbox's.
WITH_NO_METHOD = {
    *("run", "start", "exec", "logs", "cp", "policy", "ls", "wait"),
    *("receive", "merge", "image", "bench", "surface", "replay", "doctor"),
}


@pytest.fixture(scope="module")
def names():
    option = ctypes.CDLL(str(BUILD / "lib/libthimble.so")).thimble_config_option
    option.restype = ctypes.POINTER(ctypes.c_char_p)
    found = []
    while entry := option(ctypes.c_size_t(len(found))):
        found.append(entry[0].decode())
    assert "memory" in found
    return set(found)


def help_of(*subcommand):
    return subprocess.check_output([THIMBLE, *subcommand, "--help"], text=True)


def flags_of(subcommand):
    return set(re.findall(r"^  (?:-., )?--([\w-]+)", help_of(subcommand), re.M)) - {"help"}


def python_keys(keywords):
    return {name.rstrip("_").replace("_", "-") for name in keywords.__annotations__}


def dashed(camel_case):
    return re.sub("[A-Z]", r"-\g<0>", camel_case).lower()


def node_keys(interface):
    source = (NODE / "options.ts").read_text()
    body = re.search(rf"interface {interface} [^{{]*\{{(.*?)\n\}}", source, re.DOTALL)[1]
    return set(map(dashed, re.findall(r"(\w+)\?:", body)))


@pytest.mark.parametrize("subcommand", ["run", "start", "fork", "receive"])
def test_each_option_is_a_flag(names, subcommand):
    assert flags_of(subcommand) >= {"policy", *names}


def test_each_option_is_a_key_of_a_policy(names, lab):
    library = ctypes.CDLL(str(BUILD / "lib/libthimble.so"))
    library.thimble_config_new.restype = ctypes.c_void_p
    config = ctypes.c_void_p(library.thimble_config_new(None))
    lab.defer(library.thimble_config_free, config)

    def takes(key):
        (policy := lab.path("policy")).write_text(json.dumps({key: None}))
        return library.thimble_config_load_policy(config, bytes(policy), None) == 0

    assert set(filter(takes, {"memroy", *names})) == names


def test_each_option_is_in_both_packages(names):
    assert python_keys(sdk.Options) == node_keys("Options") == {"policy", *names}


def test_each_option_is_in_the_manual(names):
    table = (ROOT / "docs/policy.md").read_text().split("## Options")[1].split("\n\n")[2]
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", table, re.M))
    assert set(re.findall(r"(?<!\S)`([a-z-]+)", first_cells)) == names


def test_a_command_has_the_same_options_everywhere():
    # These four depend on how a package's command is run, so they are its methods' own.
    flags = flags_of("exec") - {"interactive", "tty", "detach", "timeout"}
    assert python_keys(options.CommandOptions) == node_keys("CommandOptions") == {"cwd", *flags}


def test_both_packages_call_each_function_of_a_guest():
    functions = set(re.findall(r"thimble_(\w+)\(thimble_guest \*", HEADER))
    source = "".join(file.read_text() for file in NODE.glob("*.ts"))
    assert functions - set(_library._PROTOTYPES) == set(NOT_IN_PACKAGES)
    assert functions - set(re.findall(r'"(\w+)"', source)) == set(NOT_IN_PACKAGES)


def test_both_packages_have_the_same_methods_and_one_for_each_subcommand():
    def methods_of(kind):
        return {name.replace("_", "-") for name in vars(kind) if not name.startswith("_")}

    source = (NODE / "sandbox.ts").read_text().split("export class")[1]
    members = re.findall(r"^  (?:(?:static|async|readonly) )*\*?(\w+)[(:]", source, re.M)
    methods = set(map(dashed, members)) - {"create"}
    assert methods_of(sdk.Sandbox) == methods_of(sdk.AsyncSandbox) == methods
    assert set(re.findall(r"^  (\w+)  ", help_of(), re.M)) - WITH_NO_METHOD <= methods


def test_each_error_code_has_the_same_class_in_both_packages():
    codes = {int(code): name for name, code in re.findall(r"THIMBLE_ERROR_(\w+) = (\d+)", HEADER)}
    table = re.findall(r"(\d+): errors\.(\w+)", (NODE / "library.ts").read_text())
    # A cancelled call ends as the language's own cancelling does.
    assert {int(code): name for code, name in table} == {
        code: _library._ERRORS[code].__name__ for code in codes if codes[code] != "CANCELLED"
    }
