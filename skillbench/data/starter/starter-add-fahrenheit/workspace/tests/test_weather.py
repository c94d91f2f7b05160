import weather


def test_to_kelvin():
    assert weather.to_kelvin(0) == 273.15
