"""From commits to validated tasks. `commit.py` has the whole path for one commit."""
