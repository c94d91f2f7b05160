def countdown(start):
    return list(range(start, 1, -1))
