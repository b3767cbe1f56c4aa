"""`thimble surface --html`: the page says what the JSON says, and text in it stays text."""

import json
import re
from dataclasses import dataclass, field
from html.parser import HTMLParser

import pytest

from harness.paths import ROOT

pytestmark = pytest.mark.native

RECORDS = ROOT / "tests/surface"
EVERYTHING = ["--config-file", RECORDS / "everything.json"]
HOSTILE = "</style></title><script>&amp;'\" onload=%s%n<img src=x>"
INERT_TAGS = {
    *("html", "head", "meta", "title", "style", "body", "section", "footer", "div", "span", "p"),
    *("h1", "h2", "h3", "h4", "a", "b", "i", "code", "small", "strong", "ul", "li"),
    *("table", "thead", "tbody", "tr", "th", "td"),
}
INERT_ATTRIBUTES = {"lang", "charset", "http-equiv", "name", "content", "class", "id", "scope"}


@dataclass
class Element:
    tag: str
    attributes: dict
    children: list = field(default_factory=list)

    @property
    def text(self):
        return "".join(child if isinstance(child, str) else child.text for child in self.children)

    def all(self, selector="*"):
        """The descendants that match a tag, a .class or an #id."""
        found = []
        for child in self.children:
            if isinstance(child, Element):
                classes = [f".{name}" for name in child.attributes.get("class", "").split()]
                names = ["*", child.tag, f"#{child.attributes.get('id')}", *classes]
                found += [child] * (selector in names) + child.all(selector)
        return found

    def one(self, selector):
        (found,) = self.all(selector)
        return found

    def texts(self, selector):
        return [element.text for element in self.all(selector)]

    def listed(self, label):
        fields = [each for each in self.all(".field") if each.one("i").text == label]
        return [text for each in fields for text in each.texts("code")]


class StrictParser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element("", {})]

    def handle_starttag(self, tag, attrs):
        element = Element(tag, dict(attrs))
        self.open[-1].children.append(element)
        if tag != "meta":
            self.open.append(element)

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


def parse(text):
    """The page must be well nested, and able neither to run nor to load anything."""
    parser = StrictParser()
    parser.feed(text)
    (page,) = parser.open
    for element in page.all():
        assert element.tag in INERT_TAGS
        if element.tag == "a":
            assert element.attributes.keys() == {"href"}
            assert re.fullmatch(r"#[a-z-]+", element.attributes["href"])
            page.one(element.attributes["href"])
        else:
            assert element.attributes.keys() <= INERT_ATTRIBUTES
    assert not re.search(r"url\(|@import|@font-face", page.one("style").text)
    assert "default-src 'none'" in page.all("meta")[1].attributes["content"]
    return page


def draw(lab, thimble, report):
    saved = lab.path("report")
    saved.write_text(json.dumps(report))
    return parse(thimble("surface", "--draw", saved))


def both(thimble, *flags):
    report = json.loads(thimble("surface", "--json", *flags))
    return report, parse(thimble("surface", "--html", *flags))


def lanes_of(page):
    """By the name of the thread or process."""
    lanes = [lane for lane in page.all(".lane") if lane.all(".box")]
    return {lane.one(".box").one("h4").children[0].strip(): lane for lane in lanes}


def names_of(owner):
    return sorted({call["name"] for call in owner["calls"]})


def label_of(call):
    fixed = {pin["index"]: pin["name"] for pin in call["arguments"]}
    words = [fixed.get(index, "_") for index in range(max(fixed, default=-1) + 1)]
    return call["name"] + (f"({', '.join(words)})" if words else "")


def check_matrix(section, owners):
    """Every mark is a rule, and every rule a mark with its reason."""
    heading, *rows = section.all("tr")
    columns = [text.split(", ") for text in heading.texts("span") if text != "the union"]
    marks, reasons = {}, {}
    for row in rows:
        label = row.one("th").text
        *cells, reasons[label] = row.texts("td")[-len(columns) - 1 :]
        for names, cell in zip(columns, cells, strict=True):
            marks |= {(name, label): cell for name in names if cell}
    expected = {}
    for name, owner in owners.items():
        for call in sorted(owner["calls"], key=lambda call: not call["api_only"]):
            expected[name, label_of(call)] = "○" if call["api_only"] else "●"
            assert call["reason"] in reasons[label_of(call)]
    assert marks == expected


def check_monitor(page, report):
    union, lanes = report["union"], lanes_of(page)
    counts = [str(len(union[key])) for key in ("calls", "ioctls", "io_uring")]
    assert [boundary.texts("b") for boundary in page.all(".boundary")] == [counts, counts]
    assert page.one(".monitor").texts("li") == [
        f"{name} {len(names_of(thread))}" for name, thread in report["threads"].items()
    ]
    for name, thread in report["threads"].items():
        assert lanes[name].listed("May call") == names_of(thread)
        assert lanes[name].listed("Ring") == thread.get("io_uring", {}).get("operations", [])
        held = lanes[name].one(".holds").texts("code")
        assert sorted(re.split(": | ×", text)[0] for text in held) == sorted(
            descriptor["name"] for descriptor in thread["descriptors"]
        )
    for name, device in report["devices"].items():
        for label in ("Requests", "Refused", "Features", "May send to", "May send as"):
            assert lanes[name].listed(label) == device.get(label.lower().replace(" ", "_"), [])
        assert lanes[name].listed("Queues") == [
            f"{queue['name']} ×{queue['entries']}" for queue in device["queues"]
        ]
    assert lanes["vcpu0"].listed("Reads and writes of") == sorted(
        {each["name"] for each in report["ranges"] if each["served_by"] == "monitor"}
    )
    assert page.one(".bottom").listed("Layers") == report["jail"]["layers"]
    assert [row.texts("td") for row in page.one("#ranges").all("tr")[1:]] == [
        [str(value) for value in each.values()] for each in report["ranges"]
    ]

    matrix = page.one("#monitor-calls")
    check_matrix(matrix, report["threads"])
    firsts = [body.all("tr")[0] for body in matrix.all("tbody")]
    assert [(row.one(".union").text, row.one("th").text.split("(")[0]) for row in firsts] == [
        (str(number), name) for number, name in enumerate(union["calls"], 1)
    ]


@pytest.mark.parametrize("flags", [EVERYTHING, ["--console", "off"]], ids=["all", "least"])
def test_the_page_draws_the_monitor_of_the_report(thimble, flags):
    report, page = both(thimble, *flags)
    check_monitor(page, report)
    assert ("Closed here" in lanes_of(page)["egress"].text) == ("vsock" not in report["devices"])
    assert page.all(".warning") == []


def test_the_page_draws_every_other_process(thimble):
    report, page = both(thimble, *EVERYTHING)
    helpers, processes, lanes = report["helpers"], report["processes"], lanes_of(page)
    assert helpers.keys() < processes.keys()
    overview = page.one("#overview")
    for kind, expected in {
        ".jailed": [f"{name} {len(names_of(helper))}" for name, helper in helpers.items()],
        ".unjailed": processes.keys() - helpers.keys(),
    }.items():
        chips = [text for zone in overview.all(kind) for text in zone.texts("li")]
        assert sorted(chips) == sorted(expected)

    of_strangers = lanes_of(page.all(".lanes")[-1])
    for name, process in processes.items():
        assert (name in of_strangers) == (process["from"] == "outside")
        assert process["reads"] in lanes[name].one(".sends").text
        assert ("Not jailed" in lanes[name].text) == (name not in helpers)
        assert (helpers[name]["holds"] if name in helpers else process["reaches"]) in (
            lanes[name].one(".holds").text
        )
    for name, helper in helpers.items():
        assert lanes[name].listed("Layers") == helper["layers"]
        assert lanes[name].listed("Keeps") == [each["name"] for each in helper["capabilities"]]
    assert lanes["egress"].listed("Unlike the monitor, has no") == ["network_namespace"]
    check_matrix(page.one("#helper-calls"), helpers)


def test_the_manual_and_the_table_name_every_process(thimble):
    report = json.loads(thimble("surface", "--json"))
    rows = re.findall(r"(?m)^\| `(\w+)` \|.*\| (\d+) \|$", (ROOT / "docs/surface.md").read_text())
    assert rows == [(name, str(len(names_of(each)))) for name, each in report["helpers"].items()]
    unjailed = re.findall(r"(?m)^Not jailed: (.*)", thimble("surface"))
    assert unjailed == [name for name in report["processes"] if name not in report["helpers"]]


def test_threads_that_are_alike_are_drawn_once(thimble):
    _, page = both(thimble, "--cpus", 32)
    assert [name for name in lanes_of(page) if "vcpu" in name] == ["vcpu0"]
    assert "and 31 more" in lanes_of(page)["vcpu0"].text
    assert "vcpu0 and 31 more" in page.one("#monitor-calls").one("thead").texts("span")


def test_a_monitor_without_a_root_of_its_own_is_pointed_out(thimble):
    _, page = both(thimble, "--api-sock", "api")
    assert "--allow-dir" in page.one(".warning").text


@pytest.mark.parametrize("architecture", ["x86_64", "arm64"])
def test_a_saved_report_is_drawn(lab, thimble, architecture):
    report = json.loads((RECORDS / f"{architecture}.json").read_text())
    page = draw(lab, thimble, report)
    assert architecture in page.one("title").text
    check_monitor(page, report)

    older = {key: report[key] for key in report.keys() - {"helpers", "processes"}}
    page = draw(lab, thimble, older)
    check_monitor(page, older)
    assert "earlier release" in page.one(".warning").text


def test_a_check_that_differs_is_announced(lab, thimble):
    line = {"subject": "vcpu1", "aspect": "thread", "verdict": "differs", "detail": "not listed"}
    report = json.loads(thimble("surface", "--json"))
    page = draw(lab, thimble, report | {"check": {"pid": 42, "agrees": False, "checks": [line]}})
    assert "process 42, differs" in page.one(".warning").text
    assert page.one("#check").texts("td") == list(line.values())


def test_paths_stay_text(lab, thimble):
    directory = lab.dir / HOSTILE.replace("/", "")
    directory.mkdir()
    flags = ["--disk", "<b>\x1b\udcff.img", "--api-sock", directory / "api"]
    page = parse(thimble("surface", "--html", *flags, "--allow-dir", directory))
    assert page.one(".bottom").listed("Directories") == [f"{directory}, for files"]
    assert "disk: <b>??.img" in lanes_of(page)["block0"].one(".holds").text


def mangled(value, change):
    """Applies `change` to each plain value."""
    if isinstance(value, dict):
        return {key: mangled(member, change) for key, member in value.items()}
    return [mangled(item, change) for item in value] if isinstance(value, list) else change(value)


def test_every_text_of_a_saved_report_stays_text(lab, thimble):
    report = json.loads(thimble("surface", "--json", *EVERYTHING))
    report["check"] = {"checks": [{"detail": ""}]}
    for key in ("devices", "threads", "helpers", "processes"):
        report[key] = {name + HOSTILE: member for name, member in report[key].items()}
    report = mangled(report, lambda value: value + HOSTILE if isinstance(value, str) else value)
    page = draw(lab, thimble, report)
    assert page.one("title").text.endswith(HOSTILE)
    assert {name + HOSTILE for name in ("control", "relay", "keeper")} < lanes_of(page).keys()
    assert page.one("#check").texts("td")[-1] == HOSTILE


@pytest.mark.parametrize("wrong", [None, -1, HOSTILE, [None, [1]], {HOSTILE: 1}], ids=repr)
def test_values_of_the_wrong_type_still_make_a_page(lab, thimble, wrong):
    def cut(value, depth):
        if depth == 0:
            return wrong
        if isinstance(value, dict):
            return {key: cut(member, depth - 1) for key, member in value.items()}
        return [cut(item, depth - 1) for item in value[:2]] if isinstance(value, list) else wrong

    report = json.loads(thimble("surface", "--json", *EVERYTHING))
    for depth in range(1, 8):
        damaged = cut(report, depth) | {"format": 1, "check": wrong}
        damaged["threads"] = cut(report["threads"], max(depth - 1, 1))
        assert draw(lab, thimble, damaged).one("footer").text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--html", "--json"], "give --html or --json"),
        (["--html", "--diff", "crowd"], "give --html or --diff"),
        (["--draw", "crowd", "--cpus", 2], "leave out the name and the other flags"),
        (["--draw", "absent"], "cannot read absent"),
        (["--draw", "crowd"], "more than 256 threads"),
    ],
)
def test_a_mistake_is_explained(lab, thimble, arguments, message):
    crowd = {"format": 1, "threads": dict.fromkeys(range(257))}
    (lab.dir / "crowd").write_text(json.dumps(crowd))
    assert message in thimble.refusal("surface", *arguments)
