"""`vscode`: trials that a person starts in VS Code, and a hook grades."""
