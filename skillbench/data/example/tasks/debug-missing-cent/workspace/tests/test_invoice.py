import invoice


def test_total():
    assert invoice.total(["1.00", "0.29"]) == 129
