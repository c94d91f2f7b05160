import years


def test_centuries():
    assert [years.is_leap(year) for year in (1800, 2100, 2400)] == [False, False, True]
