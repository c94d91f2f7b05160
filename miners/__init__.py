"""Turn git history into candidate tasks. `registry.py` lists the miners and says how to add one.

This package is private: use `skillbench.mine`.
"""
