import base64
import json
import re
import shlex
from urllib.parse import quote, quote_plus

from hypothesis import given, settings
from hypothesis import strategies as st

from shared.masking import Masker, forms_of, mask_text

few_letters = st.text("ab\n", max_size=6).map(str.encode)


def masked_at_once(data, forms):
    """The plain way to do it: mark every covered byte, then replace each run of marks."""
    marked = bytearray(data)
    for form in forms:
        for start in range(len(data)):
            if data.startswith(form, start):
                marked[start : start + len(form)] = b"\0" * len(form)
    return re.sub(b"\0+", b"***", marked)


@settings(max_examples=1000)
@given(st.lists(few_letters.filter(bool), min_size=1, max_size=3), st.lists(few_letters, max_size=8))
def test_where_writes_are_cut_makes_no_difference(forms, writes):
    masker = Masker(forms)
    output = b"".join(map(masker.feed, writes)) + masker.feed(b"", final=True)
    assert output == masked_at_once(b"".join(writes), forms)


def test_output_that_cannot_begin_a_secret_is_not_held():
    masker = Masker(forms_of(["secret-value"]))
    assert [masker.feed(data) for data in (b"a line\n", b"a sec", b"ond\n")] == [b"a line\n", b"a ", b"second\n"]


@given(st.text('abc/ "é+', min_size=9, max_size=30).filter(lambda text: text == text.strip()), st.binary(max_size=5))
def test_common_encodings_are_masked(secret, prefix):
    for text in (
        secret,
        quote(secret, safe=""),
        json.dumps(secret),
        base64.b64encode(prefix + secret.encode() + b"\n").decode(),
    ):
        assert "***" in mask_text(text, forms_of([secret]))


def test_wrapped_base64_form_encoding_and_shell_tracing_are_masked():
    secret = "it's a wörd & " + "0123456789" * 9
    spellings = [
        quote_plus(secret),
        json.dumps(secret, ensure_ascii=False),
        shlex.quote(secret),
        secret.replace("'", "'\\''"),
    ]
    for text in (base64.encodebytes(secret.encode()).decode(), *spellings):
        assert len(mask_text(text, forms_of([secret]))) < 14
