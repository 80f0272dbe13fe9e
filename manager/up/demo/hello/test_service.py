import unittest

from service import answer


class AnswerTest(unittest.TestCase):
    def test_the_front_page_names_the_version(self) -> None:
        assert "build 7" in answer("/", "build 7")[1]

    def test_an_unknown_path_is_not_found(self) -> None:
        assert answer("/nope", "build 7")[0] == 404
