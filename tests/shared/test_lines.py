from hypothesis import given
from hypothesis import strategies as st

from shared.protocol import MAX_BATCH_BYTES
from shared.runner.lines import CUT_MARK, LineSplitter
from shared.runner.tasklog import MAX_LINE_BYTES, TaskLog

pieces = st.sampled_from([b"a", b"bcdefgh", b"\n", b"\r", b"\r\n", b"\0", b"\xff", b"\xe4", b"\xb8\xad", "🚀".encode()])
writes = st.lists(st.lists(pieces, max_size=8).map(b"".join), max_size=12)


def split(chunks, limit=16):
    emitted = []
    splitter = LineSplitter(emitted.append, limit)
    for chunk in chunks:
        splitter.feed(chunk)
    splitter.close()
    assert all(text.endswith("\n") for text in emitted)
    return "".join(emitted)


@given(writes)
def test_where_writes_are_cut_makes_no_difference(chunks):
    whole = b"".join(chunks)
    assert split(chunks) == split([whole]) == split([bytes([byte]) for byte in whole])


@given(st.text(st.characters(exclude_characters="\n\r\0\ufffd", exclude_categories=["Cs"]), min_size=1, max_size=30))
def test_a_long_line_is_cut_at_a_character_and_marked(line):
    kept = line.encode()[:16].decode(errors="ignore")
    assert split([line.encode()]) == (f"{line}\n" if kept == line else f"{kept}{CUT_MARK}\n")


def test_the_worst_block_still_fits_in_a_batch():
    blocks = []
    text = ("\x01" * MAX_LINE_BYTES + "\n") * 20
    with TaskLog(blocks.append, lambda: 0, "agent", 2**30, MAX_LINE_BYTES).output("step") as write:
        write(text.encode())
    assert "".join(block.text for block in blocks) == text
    assert max(len(block.model_dump_json()) for block in blocks) < MAX_BATCH_BYTES * 0.9
