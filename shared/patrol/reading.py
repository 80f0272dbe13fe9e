"""What findings mean, in the same words on the runner, in the API and in the wiki."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from shared.patrol.messages import Backlog, Check, Findings, Locks, Pulse, Usage, Versions
from shared.units import format_bytes

Level = Literal["ok", "warning", "failed"]
_Said = Iterator[tuple[Level, str]]


@dataclass(frozen=True)
class Statement:
    check: str
    level: Level
    text: str

    def __str__(self) -> str:
        return f"{self.level:<8}{self.check:<10}{self.text}"


def statements(findings: Findings) -> list[Statement]:
    checks: dict[str, tuple[Check, _Said]] = {
        "usage": (findings.usage, _usage(findings.usage)),
        "versions": (findings.versions, _versions(findings.versions)),
        "locks": (findings.locks, _locks(findings.locks)),
        "heartbeat": (findings.heartbeat, _pulse(findings.heartbeat)),
        "backlog": (findings.backlog, _backlog(findings.backlog)),
    }
    said = []
    for name, (check, lines) in checks.items():
        if check.status == "failed":
            said.append(Statement(name, "failed", f"The check failed: {check.failure or 'no reason was given'}"))
        said += [Statement(name, level, text) for level, text in lines]
    return said


def concern_of(findings: Findings) -> str | None:
    """What makes the verdict a warning: a fault, or else the first thing that is amiss."""
    first = (each.text for each in statements(findings) if each.level != "ok")
    return fault_of(findings) or next(first, None)


def fault_of(findings: Findings) -> str | None:
    """What closes the gate."""
    return " ".join(filter(None, [_unwritable(findings.usage), _stuck(findings.heartbeat)])) or None


def _unwritable(usage: Usage) -> str | None:
    return usage.unwritable and f"Its work folder is unwritable ({usage.unwritable})."


def _stuck(pulse: Pulse) -> str | None:
    """A timer's rounds keep the heartbeat fresh, which must not hide a daemon that has died. A restart is no fault."""
    if pulse.loop == "stopped" and (pulse.poll_age_seconds or 0) > 2 * (pulse.period_seconds or math.inf):
        return f"Its command loop is stopped, because `run` is not running: {_last_poll(pulse)}."
    return f"Its command loop is stuck: {_last_poll(pulse)}." if pulse.loop == "stuck" else None


def _last_poll(pulse: Pulse) -> str:
    if pulse.poll_age_seconds is None:
        return "it has yet to complete a poll"
    return f"it last completed a poll {pulse.poll_age_seconds} s ago"


def _usage(usage: Usage) -> _Said:
    if done := usage.outcomes:
        counts = f"{done.success} succeeded, {done.failed} failed, {done.canceled} canceled"
        is_empty = not (done.success or done.failed or done.canceled)
        yield "ok", f"Since the last recorded round: {counts}.{' No work is no fault.' * is_empty}"
    for disk in usage.disks or []:
        room = f"{disk.path}: {format_bytes(disk.used_bytes)} used, {format_bytes(disk.free_bytes)} free"
        yield ("warning", f"{room}, which is under agent.minFreeMegabytes.") if disk.short else ("ok", f"{room}.")
    if fault := _unwritable(usage):
        yield "warning", fault


def _versions(versions: Versions) -> _Said:
    running = versions.running or ("failed" if versions.restart_due is not False else "none")
    installed, manager = versions.installed or "failed", versions.manager or "failed"
    level: Level = "failed" if "failed" in (running, installed, manager) else "ok"
    yield level, f"Running: {running}. Installed: {installed}. Manager: {manager}."
    if versions.restart_due:
        yield "warning", f"A restart is due: {versions.restart_reason}."
    elif versions.restart_due is False:
        yield "ok", "No restart is due."
    for tool in versions.tools or []:
        if tool.status == "ok":
            yield "ok", f"{tool.name}: {tool.text}"
        elif tool.status == "failed":
            yield "failed", f"{tool.name}: the look-up failed. {tool.text}"
    for status, words in (("pending", "Not looked up yet"), ("absent", "Not installed, which is no fault")):
        if names := [tool.name for tool in versions.tools or [] if tool.status == status]:
            yield "ok", f"{words}: {', '.join(names)}."


def _locks(locks: Locks) -> _Said:
    if locks.count is not None:
        yield "ok", f"{locks.count} held.{' That is no fault.' * (not locks.count)}"
    for lock in locks.held or []:
        held = f"The {lock.kind} lock on {lock.name} is {lock.age_seconds} s old. Its holder, {lock.holder},"
        yield ("ok", f"{held} lives.") if lock.alive else ("warning", f"{held} is gone.")


def _pulse(pulse: Pulse) -> _Said:
    if pulse.found:
        age = "" if pulse.age_seconds is None else f", {pulse.age_seconds} s old"
        yield "ok", f"Before this round the patrol heartbeat was {pulse.found}{age}."
    if fault := _stuck(pulse):
        yield "warning", fault
    elif pulse.loop == "stopped":
        yield "warning", "The command loop is stopped, because `run` is not running."
    elif pulse.loop:
        yield "ok", f"The command loop runs: {_last_poll(pulse)}."
    if pulse.timer_seconds not in (None, pulse.period_seconds):
        misfit = f"The timer fires every {pulse.timer_seconds} s, but the period is {pulse.period_seconds} s."
        yield "warning", f"{misfit} Run `patrol install` again."


def _backlog(backlog: Backlog) -> _Said:
    if backlog.count is not None:
        yield "ok", f"{backlog.count} to finish, {backlog.failing} failing.{' That is no fault.' * (not backlog.count)}"
    for item in backlog.listed or []:
        what = f"Task {item.task_id} {'is running' if item.kind == 'work' else 'has undelivered reports'}"
        if item.fail_count:
            yield "warning", f"{what}. Delivery has failed {item.fail_count} time(s), and is tried again."
        else:
            yield "ok", f"{what}."
