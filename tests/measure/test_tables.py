import pytest

from graph_examples.support.tables import printable


@pytest.mark.parametrize("name", ["Büro\xa03", "試験\u3000一", "\U0001f468\u200d\U0001f527"])
def test_any_languages_spaces_and_joiners_stay(name):
    assert printable(name) == name


@pytest.mark.parametrize("control", ["\x1b", "\n", "\x9b", "\u2028", "\u202e"])
def test_what_a_terminal_would_obey_is_replaced(control):
    assert printable(f"a{control}b") == "a?b"
