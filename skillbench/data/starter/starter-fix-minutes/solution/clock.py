def split(seconds):
    return seconds // 60, seconds % 60


def show(seconds):
    minutes, rest = split(seconds)
    return f"{minutes}:{rest:02}"
