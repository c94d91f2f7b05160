import stats


def test_mean_of_nothing():
    assert stats.mean([]) is None
