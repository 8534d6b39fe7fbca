"""Create a conda environment with py-rattler, where no conda client is installed.

Usage: create_environment.py ENVIRONMENT_YML PREFIX
"""

import asyncio
import sys
from pathlib import Path

import rattler
import yaml  # type: ignore[import-untyped]


def strict_specification(dependency: str) -> str:
    """Conda's "name=version=build" as rattler wants it: "name version.* build"."""
    name, *rest = dependency.split("=")
    return " ".join([name, f"{rest[0]}.*", *rest[1:]]) if rest else name


async def create(specification: Path, prefix: Path) -> None:
    wanted = yaml.safe_load(specification.read_text(encoding="utf-8"))
    records = await rattler.solve(
        wanted["channels"],
        [strict_specification(dependency) for dependency in wanted["dependencies"]],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), Path(sys.argv[2])))
