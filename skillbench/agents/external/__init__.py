"""Other people's harnesses as agents."""
