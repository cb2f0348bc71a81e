from wrapping import wrap


def test_the_space_between_words_counts():
    assert wrap("abc de", 5) == ["abc", "de"]


def test_a_long_first_word_leaves_no_empty_line():
    assert wrap("abcdefgh ij", 5) == ["abcdefgh", "ij"]


def test_a_line_may_be_exactly_full():
    assert wrap("ab cd", 5) == ["ab cd"]


def test_no_text_gives_no_lines():
    assert wrap("  ", 5) == []
