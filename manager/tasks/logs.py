"""A task's log, stored as compressed chunks of whole lines. `seq` is assigned under the task's row lock."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import zstandard
from typing_extensions import TypedDict

from manager.db.session import Reader, Transaction, columns
from manager.db.wakeups import task_topic
from manager.web.replies import rfc3339
from shared.protocol import LogBlock

_CHUNKS_PER_READ = 16


class LineView(TypedDict):
    seq: int
    time: str | None
    source: str
    text: str


@dataclass(frozen=True)
class Chunk:
    last_seq: int
    runs: str
    data: bytes

    def text(self) -> bytes:
        return zstandard.decompress(self.data)

    def lines(self, after: int, limit: int) -> list[LineView]:
        texts = self.text().decode().split("\n")
        first = start = self.last_seq - len(texts) + 2
        lines: list[LineView] = []
        for count, milliseconds, source in json.loads(self.runs):
            time = rfc3339(milliseconds)
            wanted = range(max(start, after + 1), start + count)[: limit - len(lines)]
            lines += [{"seq": seq, "time": time, "source": source, "text": texts[seq - first]} for seq in wanted]
            start += count
        return lines


def append(tx: Transaction, task_id: int, blocks: Sequence[LogBlock]) -> None:
    """The caller holds the task's row lock."""
    blocks = [block for block in blocks if block.text]
    texts = [block.text if block.text.endswith("\n") else block.text + "\n" for block in blocks]
    runs = [(text.count("\n"), block.time, block.source) for text, block in zip(texts, blocks, strict=True)]
    if not runs:
        return
    last_seq = tx.value("SELECT log_lines FROM task WHERE id = ?", task_id) + sum(count for count, _, _ in runs)
    data = zstandard.compress("".join(texts).encode(), level=1)
    tx.insert("task_log", task_id=task_id, last_seq=last_seq, runs=json.dumps(runs, separators=(",", ":")), data=data)
    tx.update("task", task_id, log_lines=last_seq)
    tx.wake(task_topic(task_id))


def remark(tx: Transaction, text: str) -> LogBlock:
    """A line of the manager's own."""
    return LogBlock(time=tx.now(), source="manager", text=text)


def chunks_after(db: Reader, task_id: int, after: int, lines: int | None = None) -> list[Chunk]:
    """The next few chunks, and no more than the next `lines` lines need."""
    sql = f"SELECT {columns(Chunk)} FROM task_log WHERE task_id = ? AND last_seq > ?"
    if lines:
        within = db.records(
            Chunk, f"{sql} AND last_seq <= ? ORDER BY last_seq LIMIT 256", task_id, after, after + lines
        )
        if within:
            return within
    return db.records(Chunk, f"{sql} ORDER BY last_seq LIMIT ?", task_id, after, 1 if lines else _CHUNKS_PER_READ)


def read_lines(db: Reader, task_id: int, after: int, limit: int) -> list[LineView]:
    lines: list[LineView] = []
    while len(lines) < limit and (chunks := chunks_after(db, task_id, after + len(lines), limit - len(lines))):
        for chunk in chunks:
            lines += chunk.lines(after, limit - len(lines))
    return lines


def erase_some(tx: Transaction, task_id: int) -> bool:
    """Removes one small batch. False once nothing is left."""
    ends = tx.column("SELECT last_seq FROM task_log WHERE task_id = ? ORDER BY last_seq LIMIT 50", task_id)
    return bool(ends) and tx.execute("DELETE FROM task_log WHERE task_id = ? AND last_seq <= ?", task_id, ends[-1]) > 0
