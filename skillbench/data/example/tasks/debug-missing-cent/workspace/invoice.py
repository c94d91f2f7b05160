import money


def total(prices):
    return sum(money.to_cents(price) for price in prices)
