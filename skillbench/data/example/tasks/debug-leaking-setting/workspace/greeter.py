import settings


def greet(name, **chosen):
    return settings.with_defaults(chosen)["word"] + ", " + name
