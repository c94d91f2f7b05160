"""Finding, loading and hashing Agent Skills, and offering them to a model."""
