def is_within(value, low, high):
    return low <= value <= high
