def extension(name):
    return name.split(".")[1] if "." in name else ""
