import orders


def test_shipping():
    assert [orders.shipping(total) for total in (49, 50, 80)] == [5, 0, 0]
