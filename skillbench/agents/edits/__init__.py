"""From a model's reply to changed files. An edit whose intent is plain should never be lost."""
