import pytest

from agent.steps.junit import read_cases

REPORT = """<?xml version="1.0" encoding="ENCODING"?>
<testsuites xmlns="urn:example"><testsuite name="outer"><testsuite name="inner">
  <testcase name="plain é" time="1,234.5"><system-out>noise</system-out></testcase>
  <testcase classname="Cart" name="fails" time="0,25"><failure message="no"><![CDATA[at <line> 1]]></failure></testcase>
  <testcase name="breaks" time="NaN"><error/></testcase>
  <testcase name="skips" time=""><skipped/></testcase>
</testsuite></testsuite></testsuites>"""


def read(folder, content):
    (folder / "report.xml").write_bytes(content)
    return [tuple(dict(case).values()) for case in read_cases(folder / "report.xml", str)]


@pytest.mark.parametrize(
    ("codec", "declared"), [("utf-8", "UTF-8"), ("utf-8-sig", "UTF-8"), ("utf-16", "UTF-16"), ("latin-1", "ISO-8859-1")]
)
def test_the_dialects_of_a_report(tmp_path, codec, declared):
    assert read(tmp_path, REPORT.replace("ENCODING", declared).encode(codec)) == [
        ("inner", "plain é", "passed", 1_234_500, None, None),
        ("Cart", "fails", "failed", 250, "no", "at <line> 1"),
        ("inner", "breaks", "error", None, None, None),
        ("inner", "skips", "skipped", None, None, None),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'<!DOCTYPE a [<!ENTITY x SYSTEM "secret.txt">]><testcase name="&x;"/>', "EntitiesForbidden"),
        (b"<a>" * 1000, "nested"),
    ],
    ids=["entity", "nesting"],
)
def test_a_hostile_report_is_refused(tmp_path, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, content)
