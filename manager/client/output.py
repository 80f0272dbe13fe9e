"""What the client prints."""

import json
import re
import sys
from typing import Any

import click

# Colour stays. Other escapes could retitle the terminal, move its cursor or write to the clipboard.
_UNSAFE = re.compile(
    r"\x1b(?!\[[0-9;]*m)(?:\[[0-9;?]*[ -~]|\][^\x07\x1b\n]*\x07?)?|[\x00-\x08\x0b-\x1a\x1c-\x1f\x7f-\x9f]"
)


def print_text(text: str) -> None:
    if sys.stdout.isatty():
        text = _UNSAFE.sub("", text)
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()


def print_json(value: Any) -> None:
    click.echo(json.dumps(value))


def print_lines(lines: list[dict[str, Any]]) -> None:
    print_text("".join([line["text"] + "\n" for line in lines]))


def print_json_lines(lines: list[dict[str, Any]]) -> None:
    click.echo("\n".join(map(json.dumps, lines)))


def notice(text: str) -> None:
    click.echo(_UNSAFE.sub("", text), err=True)


def task_title(task: dict[str, Any]) -> str:
    return f"{task['projectName']} #{task['number']} (task {task['id']})"


def print_tasks(tasks: list[dict[str, Any]]) -> None:
    rows = [["TASK", "PROJECT", "NUMBER", "KIND", "STATUS", "COMMIT", "MESSAGE"]]
    for task in tasks:
        message = " ".join((task["message"] or "").split())
        rows.append(
            [
                str(task["id"]),
                task["projectName"],
                f"#{task['number']}",
                task["trigger"] if task["trigger"] in ("rollback", "recovery") else task["kind"],
                task["status"],
                (task["commit"] or "")[:10],
                message,
            ]
        )
    print_table(rows)


def print_environments(environments: list[dict[str, Any]]) -> None:
    rows = [["ENVIRONMENT", "TARGET", "RUNS", "COMMIT", "SINCE"]]
    for environment in environments:
        for target in environment["targets"]:
            runs = {"live": f"build #{target['buildNumber']}", "none": "nothing"}.get(target["state"], target["state"])
            rows.append(
                [environment["name"], target["name"], runs, (target["commit"] or "")[:10], target["since"] or ""]
            )
    print_table(rows)


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print_text("".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in rows))
