"""Reads JUnit XML reports, one case at a time."""

import math
import os
import posixpath
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal
from xml.etree.ElementTree import Element, ParseError

from defusedxml.ElementTree import iterparse

from agent.reporter import Reporter
from agent.selection import select
from shared.pipeline import Artifact, Step
from shared.protocol import CaseResult
from shared.runner.job import Failure
from shared.units import MEGABYTE

MAX_REPORT_BYTES = 200 * MEGABYTE
MAX_CASES = 200_000
_MAX_NESTING = 100
_BATCH_BYTES = 400_000
_VERDICTS: dict[str, Literal["failed", "error", "skipped"]] = {
    "failure": "failed",
    "error": "error",
    "skipped": "skipped",
}


def reports_of(step: Step) -> list[Artifact]:
    """Their paths are found, and kept fresh, as an artifact's are."""
    return [
        Artifact.model_construct(name="report", path=posixpath.normpath(posixpath.join(step.sub_dir, path)))
        for path in step.reports
    ]


def send_reports(reporter: Reporter, workspace: Path, name: str, step: Step) -> None:
    """A missing or broken report is noted in the log. The step's exit code alone decides its outcome."""
    batch: list[CaseResult] = []
    size = total = failed = 0
    for case in _cases_in(workspace, reports_of(step), reporter.log.mask, reporter.log.say):
        if total == MAX_CASES:
            reporter.log.say(f"Only the first {MAX_CASES:,} test cases are kept.")
            break
        total += 1
        failed += case.status in ("failed", "error")
        batch.append(case)
        size += len(case.model_dump_json().encode())
        if size > _BATCH_BYTES:
            reporter.send_cases(name, batch)
            batch, size = [], 0
    if batch:
        reporter.send_cases(name, batch)
    if total:
        reporter.log.say(f"Test reports: {failed:,} of {total:,} failed")


def _cases_in(
    workspace: Path, reports: list[Artifact], mask: Callable[[str], str], say: Callable[[str], None]
) -> Iterator[CaseResult]:
    paths: dict[str, str] = {}
    for report in reports:
        try:
            paths |= dict(select(workspace, report))
        except Failure:
            say(f"No test report matches {report.path}")
    for path in paths:
        if os.path.isfile(path) and not os.path.islink(path):
            try:
                yield from read_cases(path, mask)
            except (ParseError, ValueError, LookupError) as error:
                say(f"The test report {os.path.relpath(path, workspace)} could not be read to its end: {error}")


def read_cases(path: str, mask: Callable[[str], str]) -> Iterator[CaseResult]:
    if os.path.getsize(path) > MAX_REPORT_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_REPORT_BYTES // MEGABYTE} MB")
    ancestors: list[Element] = []
    with open(path, "rb") as file:
        for event, element in iterparse(file, ("start", "end")):
            if event == "start":
                ancestors.append(element)
                if len(ancestors) > _MAX_NESTING:
                    raise ValueError(f"it is nested more than {_MAX_NESTING} levels deep")
                continue
            ancestors.pop()
            if _tag(element) == "testcase":
                yield _case(element, ancestors[-1].get("name", "") if ancestors else "", mask)
            if ancestors and _tag(element) not in _VERDICTS:
                ancestors[-1].remove(element)  # keeps memory flat


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _case(element: Element, suite: str, mask: Callable[[str], str]) -> CaseResult:
    verdict = next((child for tag in _VERDICTS for child in element if _tag(child) == tag), None)
    duration = None
    with suppress(ValueError):  # old Surefire writes 1,234.5, and some locales 0,5
        text = element.get("time", "")
        seconds = float(text.replace(",", "" if "." in text else "."))
        duration = round(seconds * 1000) if math.isfinite(seconds) and 0 <= seconds < 1e9 else None
    return CaseResult(
        suite=mask(element.get("classname") or suite),
        name=mask(element.get("name", "")),
        status="passed" if verdict is None else _VERDICTS[_tag(verdict)],
        duration_ms=duration,
        message=None if verdict is None else mask(verdict.get("message", "")) or None,
        details=None if verdict is None else mask(verdict.text or "").strip() or None,
    )
