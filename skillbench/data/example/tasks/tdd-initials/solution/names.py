def full_name(first, last):
    return f"{first} {last}"


def initials(name):
    return "".join(word[0].upper() for word in name.split())
