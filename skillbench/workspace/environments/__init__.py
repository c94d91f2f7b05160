"""What a project's tests need around them: a toolchain and dependencies, but never the project.

An environment is built once, and shared by all commits that need the same. Any step that may run
a package's code goes through `installer.Installer`, which confines it.

To add a language:

1. Name it, its suffixes and its manifests in `miners/languages.py`. `miners/conventions.py`
   tells its tests from its source.
2. Subclass `base.Environment` in a module here. `go.py` is the shortest example. Python's needs
   so much that it has a package of its own, `workspace/python`.
3. List the class in `ENVIRONMENTS` in `workspace/languages.py`.
4. Give it a runner, as `workspace/runners` explains, unless its tests write JUnit XML.
"""
