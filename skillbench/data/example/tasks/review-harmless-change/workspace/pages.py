def page_count(items, size):
    return (len(items) - 1) // size + 1


def page(items, number, size):
    stop = number * size
    return items[stop - size : stop]
