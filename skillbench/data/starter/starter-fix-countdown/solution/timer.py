def countdown(start):
    return list(range(start, 0, -1))
