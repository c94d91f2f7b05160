import years


def test_every_fourth_year():
    assert years.is_leap(2024)
    assert not years.is_leap(2023)


def test_centuries():
    assert not years.is_leap(1900)
    assert years.is_leap(2000)
