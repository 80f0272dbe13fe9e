import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from shared.yamlfile import format_documents, parse_documents
from tests.support.texts import hostile_text

TIDY = """\
name: 商店
git:
  depth: 0
  cache: false
  trusted:
    tags: [v*, '*']
env:
  A: '1.10'
  B: 'on'
  C: '010'
  D: '1e3'
  E: ' x'
  F: "a\\r\\n"
  G: 1.2.3
steps:
  - run: |
      cat <<-END
      \tindented\x20
      END
---
name: other
"""


def test_a_tidy_file_is_written_as_it_was_typed():
    assert format_documents(yaml.safe_load_all(TIDY)) == TIDY


values = hostile_text | st.lists(hostile_text, max_size=3) | st.tuples(hostile_text).map(lambda one: [{"run": one[0]}])


@settings(max_examples=100)
@given(st.lists(st.dictionaries(hostile_text, values, max_size=3), max_size=2))
def test_any_text_reads_back_the_same_here_and_in_other_readers(documents):
    written = format_documents(documents)
    assert parse_documents(written.encode(), "file") == documents
    assert list(yaml.safe_load_all(written)) == documents
