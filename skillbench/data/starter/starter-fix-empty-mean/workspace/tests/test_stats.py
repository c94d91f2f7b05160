import stats


def test_mean():
    assert stats.mean([1, 3]) == 2
