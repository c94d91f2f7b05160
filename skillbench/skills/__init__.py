"""Loading and hashing Agent Skills."""
