import weather


def test_to_fahrenheit():
    assert [weather.to_fahrenheit(n) for n in (-40, 0, 100)] == [-40, 32, 212]
