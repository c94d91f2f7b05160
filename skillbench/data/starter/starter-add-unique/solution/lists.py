def first(items):
    return items[0] if items else None


def unique(items):
    return list(dict.fromkeys(items))
