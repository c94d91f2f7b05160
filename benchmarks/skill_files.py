"""Load every skill, instructions file and custom agent in some folders, one at a time.

    python benchmarks/skill_files.py FOLDER...

Exits 1 if any is refused.
"""

import logging
import sys
from collections.abc import Callable
from pathlib import Path

import click

from skillbench import SkillbenchError
from skillbench.agents.tools.settings import load_tools_settings
from skillbench.skills.sources import find_skills

READERS: dict[str, Callable[[Path], object]] = {
    "SKILL.md": lambda path: find_skills(str(path)),
    "*.instructions.md": lambda path: find_skills(str(path)),
    "*.agent.md": load_tools_settings,
}


@click.command(help=__doc__)
@click.argument("folders", type=click.Path(exists=True, path_type=Path), nargs=-1, required=True)
def main(folders: tuple[Path, ...]) -> None:
    logging.disable()
    refused = 0
    for pattern, read in READERS.items():
        paths, before = [path for folder in folders for path in folder.rglob(pattern)], refused
        for path in paths:
            try:
                read(path)
            except SkillbenchError as error:
                print(f"  {error}")
                refused += 1
        print(f"{pattern}: {len(paths) - refused + before} of {len(paths)} loaded")
    sys.exit(1 if refused else 0)


if __name__ == "__main__":
    main()
