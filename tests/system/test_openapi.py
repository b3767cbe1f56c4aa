"""docs/openapi.yaml and the manual say what the monitor does: no more, and no less."""

import json
import re

import pytest
import yaml

from harness.api import serve
from harness.paths import ROOT, VMM
from harness.process import run
from harness.tiny_kernel import HALT, tiny_kernel

SPEC = yaml.load((ROOT / "docs/openapi.yaml").read_text(), yaml.CSafeLoader)
TYPES = {"object": dict, "array": list, "string": str, "integer": int, "boolean": bool}

OPERATIONS = [
    (method.upper(), path, operation)
    for path, item in SPEC["paths"].items()
    for method, operation in item.items()
    if method != "parameters"
]


def resolved(node):
    if "$ref" not in node:
        return node
    _, _, kind, name = node["$ref"].split("/")
    return SPEC["components"][kind][name]


def content(holder):
    return resolved(holder)["content"]["application/json"]


def check(value, schema):
    schema = resolved(schema)
    assert type(value) is TYPES[schema["type"]]
    assert value in schema.get("enum", [value])
    assert all(key in value for key in schema.get("required", []))
    for key in value if "properties" in schema else []:
        check(value[key], schema["properties"][key])
    for item in value if "items" in schema else []:
        check(item, schema["items"])


def send(api, method, path, operation, body=None):
    """Sends a body, or else the example. The answer must fit the description."""
    for parameter in SPEC["paths"][path].get("parameters", []):
        path = path.format(**{parameter["name"]: parameter["example"]})
    if body is None and "requestBody" in operation:
        body = content(operation["requestBody"])["example"]
    status, answer = api.call(method, path, body)
    response = operation["responses"].get(str(status), operation["responses"]["default"])
    if status != 204:
        check(answer, content(response)["schema"])
    return status, answer.get("fault_message", "") if answer else ""


def check_fields(api, method, path, operation):
    """Each field has the stated type and bounds, and is required if the description says so."""
    example = content(operation["requestBody"])["example"]
    schema = resolved(content(operation["requestBody"])["schema"])

    def complaint(name, value):
        return send(api, method, path, operation, example | {name: value})[1]

    for name, field in schema["properties"].items():
        field = resolved(field)
        wrong = [0.5]
        wrong += [field["minimum"] - 1] if "minimum" in field else []
        wrong += [field["maximum"] + 1] if "maximum" in field else []
        wrong += ["x" * (field["maxLength"] + 1)] if "maxLength" in field else []
        for value in wrong:
            assert re.search(f'{name}(: must|: has|" differs)', complaint(name, value))
        if "enum" in field:
            assert re.findall(r'"(.*?)"', complaint(name, "other")) == [*field["enum"], "other"]
    for name in schema.get("required", []):
        assert f'"{name}" is missing' in complaint(name, None)


def run_examples(api, times, last=()):
    """Runs the operations for these times, in order, but for those in `last`."""
    for method, path, operation in OPERATIONS:
        if operation["x-when"] not in times:
            assert " started" in send(api, method, path, operation)[1]
            continue
        if "requestBody" in operation:
            check_fields(api, method, path, operation)
        if path not in last:
            assert send(api, method, path, operation) in [(200, ""), (204, "")], path


def test_every_example_works_at_its_time(lab):
    tiny_kernel(lab, HALT).rename(lab.dir / "vmlinux")
    for name in ("root.img", "other.img"):
        lab.disk().rename(lab.dir / name)
    monitor, api = serve(lab, "--tables", "dt", cwd=lab.dir)
    run_examples(api, ("before", "any"), last=("/actions", "/snapshot/load"))
    api.action("InstanceStart")
    run_examples(api, ("after", "any"), last=("/actions",))
    monitor.popen.terminate()
    monitor.succeed()

    _, api = serve(lab, cwd=lab.dir)
    path = "/snapshot/load"
    assert send(api, "PUT", path, SPEC["paths"][path]["put"]) == (204, "")
    assert api.get("/version")["firecracker_version"] == SPEC["info"]["version"]


@pytest.mark.native
def test_every_route_is_described():
    source = (ROOT / "vmm/api/routes.c").read_text()
    served = set(re.findall(r'\{"([A-Z]+)", "(/[^"]*)"', source))
    assert served == {(method, re.sub(r"\{.*", "", path)) for method, path, _ in OPERATIONS}


@pytest.mark.native
@pytest.mark.parametrize("file", ["config/schema.c", "config/schema_devices.c", "api/routes.c"])
def test_every_field_is_described(file):
    source = (ROOT / "vmm" / file).read_text()
    fields = set(re.findall(r'\{"([\w-]+)", &(?!field_missing)', source))
    described = set(re.findall(r"^ +([\w-]+):", (ROOT / "docs/openapi.yaml").read_text(), re.M))
    assert fields
    assert fields - described <= {"restore", "has_console"}  # of files, and of snapshots


@pytest.mark.native
def test_the_manual_has_every_flag_and_option():
    manual, help_text = (ROOT / "docs/command-line.md").read_text(), run(VMM, "--help")
    flags = set(re.findall(r"^  (--[\w-]+)", help_text, re.M))
    assert flags == set(re.findall(r"`(--[\w-]+)", manual)) - {"--flag"}
    for option in re.findall(r"^ +,([\w-]+)", help_text, re.M):
        assert re.search(f"[`,]{option}[`=]", manual), option
    check(
        json.loads(re.search("```json(.*?)```", manual, re.S)[1]),
        {"$ref": "#/components/schemas/Config"},
    )
