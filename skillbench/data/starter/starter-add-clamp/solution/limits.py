def is_within(value, low, high):
    return low <= value <= high


def clamp(value, low, high):
    return max(low, min(value, high))
