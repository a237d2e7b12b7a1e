from html.parser import HTMLParser
from xml.etree import ElementTree

from kbisect.board.nights import History
from kbisect.board.snapshot import Board
from kbisect.model.finding import Finding, Note
from kbisect.model.night import Night, SourceMap, TargetResult
from kbisect.report.html import render_html
from kbisect.report.junit import render_junit
from kbisect.report.markdown import render_markdown

HOSTILE = '"><script>alert(1)</script>]]> | [x](y) \x00\x08\x1b[31m\uffff'
FINDING = Finding(
    id="riscv-a", arch=HOSTILE, kind="compile", title=HOSTILE, units=[HOSTILE], sources=[HOSTILE],
    console=HOSTILE, disassembly=HOSTILE, cures=[HOSTILE], blamed_commit="a" * 40, blamed_title=HOSTILE,
    notes=[Note("", HOSTILE, HOSTILE)],
)  # fmt: skip
BOARD = Board({FINDING.id: FINDING, "riscv-b": FINDING.but(id="riscv-b")})
TARGETS = [
    TargetResult(arch=HOSTILE, config=HOSTILE, units=4, built=3, booted=2),
    TargetResult(arch="i386", config="", trouble=HOSTILE),
]
NIGHT = Night(
    number=1,
    time=HOSTILE,
    commit="b" * 40,
    commit_title=HOSTILE,
    targets=TARGETS,
    new=["riscv-a"],
    open=["riscv-b"],
)


def test_hostile_text_stays_text_on_the_page():
    tags, texts = set(), []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    source_map = SourceMap(arch=HOSTILE, config=HOSTILE, units={HOSTILE: "failing"})
    page = render_html(BOARD, History([NIGHT], {(HOSTILE, HOSTILE): source_map}))
    parser.feed(page)
    assert "script" not in tags and "<script>alert(1)" in "".join(texts) and "50.0%" in texts
    assert "\x00" not in page and "http" not in page.replace("http-equiv", "")


def test_junit_stays_valid_and_fails_only_for_news():
    suite = ElementTree.fromstring(render_junit(BOARD, NIGHT).encode())[0]
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["4", "1", "1", "1"]
    assert "<script>" in suite.find("testcase/failure").text


def test_markdown_keeps_its_table():
    text = render_markdown(BOARD, NIGHT)
    assert "<script" not in text and "[x](y)" not in text
    assert {line.replace("\\|", "").count("|") for line in text.splitlines() if line.startswith("|")} == {6}
