"""Renders the report as JUnit XML.

As with `nightly`'s exit status, only new and regressed findings fail. Known ones are skipped.
"""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from kbisect.base.text import one_line, printable, some
from kbisect.board.snapshot import Board
from kbisect.model.night import Night


def render_junit(board: Board, night: Night | None) -> str:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="kbisect")

    def case(arch: str, name: str) -> Element:
        return SubElement(suite, "testcase", classname=one_line(f"kbisect.{arch}"), name=one_line(name))

    for target in night.targets if night else ():
        element = case(target.arch, f"config {target.config}")
        if target.trouble:
            SubElement(element, "error", message=one_line(target.trouble, 600))
    for finding in board.findings.values():
        element = case(finding.arch, finding.id)
        if not finding.fixed:
            is_news = not night or finding.id in (*night.new, *night.regressed)
            message = one_line(f"{some(finding.sources, 3)}: {finding.kind}: {finding.title}", 600)
            result = SubElement(element, "failure" if is_news else "skipped", message=message)
            result.text = printable(finding.console)
    suite.set("tests", str(len(suite)))
    for total, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(total, str(len(suite.findall(f"testcase/{tag}"))))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'
