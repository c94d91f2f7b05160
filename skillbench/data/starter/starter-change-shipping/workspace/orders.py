def shipping(total):
    return 5


def to_pay(total):
    return total + shipping(total)
