def seconds_to_wait(config):
    return config["timeout_seconds"]
