def split(seconds):
    return seconds // 60, seconds % 100


def show(seconds):
    minutes, rest = split(seconds)
    return f"{minutes}:{rest:02}"
