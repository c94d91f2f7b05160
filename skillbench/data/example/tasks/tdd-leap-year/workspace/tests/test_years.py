import years


def test_every_fourth_year():
    assert years.is_leap(2024)
    assert not years.is_leap(2023)
