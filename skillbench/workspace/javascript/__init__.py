"""JavaScript and TypeScript projects: how they are laid out, installed and built.

    packages.py  which packages a repository has, and which are installed together
    scripts.py   what the scripts in a package.json run
    commands.py  which of those steps starts the tests
    node.py      a Node that is new enough
    managers.py  npm, pnpm, Yarn and Bun, in the version that a project asks for
    modules.py   one installation's `node_modules`, shown in any number of trees
    building.py  a build, run in the tree under test
    planning.py  which build the tests need, if any

`environments/javascript.py` puts these together.
"""
