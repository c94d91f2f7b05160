def shipping(total):
    return 0 if total >= 50 else 5


def to_pay(total):
    return total + shipping(total)
