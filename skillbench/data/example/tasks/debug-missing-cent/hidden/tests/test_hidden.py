import invoice


def test_other_prices():
    assert invoice.total(["0.57"]) == 57
    assert invoice.total(["2.50"]) == 250
