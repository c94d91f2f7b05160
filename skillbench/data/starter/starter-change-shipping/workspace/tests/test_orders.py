import orders


def test_to_pay():
    assert orders.to_pay(10) == 15
