import stock


def test_can_supply():
    assert stock.can_supply({"pen": 2}, "pen", 2)
    assert not stock.can_supply({"pen": 2}, "pen", 3)
