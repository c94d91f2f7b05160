"""Turn git history into candidate tasks. Private: use `skillbench.mine`."""
