import words


def test_line_count():
    assert words.line_count("a\nb") == 2
