"""Check, or with --format rewrite, the project's C++ and Python files."""

import argparse
import json
import os
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).absolute().parent.parent
FOLDERS = ("include", "src", "tests", "apps", "examples", "benchmarks", "scripts")


def find_files(paths: list[Path], *suffixes: str) -> list[Path]:
    found = (file for path in paths for file in ([path] if path.is_file() else path.rglob("*")))
    return sorted(f for f in found if f.suffix in suffixes and "CMakeFiles" not in f.parts)


def run(*command: str | Path) -> bool:
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, end="", flush=True)
    return result.returncode == 0


def compiler_flags(command: str) -> tuple[str, ...]:
    """A compile command without its compiler, input and output."""
    words = shlex.split(command)
    return tuple(words[1 : words.index("-o")])


def tidy(build: Path, sources: list[Path]) -> bool:
    """Run clang-tidy on each folder as one unit: its time goes to libtorch's headers, per unit."""
    entries = json.loads((build / "compile_commands.json").read_text(encoding="utf-8"))
    flags = {Path(entry["file"]).resolve(): compiler_flags(entry["command"]) for entry in entries}
    groups: dict[tuple[Path, tuple[str, ...]], list[Path]] = defaultdict(list)
    unbuilt = [source for source in sources if source.resolve() not in flags]
    for source in sources:
        if source in unbuilt:
            print(f"{source}: no target compiles this file, so clang-tidy cannot read it")
            continue
        own_flags = flags[source.resolve()]
        stands_alone = "-include-pch" not in own_flags or " main(" in source.read_text("utf-8")
        groups[source if stands_alone else source.parent, own_flags].append(source)

    (build / "lint").mkdir(exist_ok=True)
    commands = []
    for index, ((_, own_flags), members) in enumerate(groups.items()):
        unit = members[0]
        if len(members) > 1:
            unit = build / "lint" / f"unit_{index}.cpp"
            unit.write_text("".join(f'#include "{m}"  // NOLINT\n' for m in members), "utf-8")
        commands.append(("clang-tidy", "--quiet", str(unit), "--", *own_flags))
    with ThreadPoolExecutor(int(os.environ.get("THAW_JOBS", os.cpu_count() or 1))) as pool:
        return all(list(pool.map(lambda command: run(*command), commands))) and not unbuilt


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", action="store_true", help="rewrite files instead")
    parser.add_argument("build", type=Path, help="the folder with compile_commands.json")
    parser.add_argument("paths", type=Path, nargs="*", default=[ROOT / name for name in FOLDERS])
    arguments = parser.parse_args()
    paths = [path.absolute() for path in arguments.paths]
    cpp, python = find_files(paths, ".h", ".cpp"), find_files(paths, ".py")
    typed = [
        file for file in python if "tests" not in file.resolve().relative_to(ROOT.resolve()).parts
    ]

    steps: list[tuple[list[str], list[Path]]]
    if arguments.format:
        steps = [(["clang-format", "-i"], cpp), (["ruff", "format"], python)]
    else:
        steps = [
            (["clang-format", "--dry-run", "--Werror"], cpp),
            (["ruff", "format", "--diff"], python),
            (["ruff", "check"], python),
            (["mypy"], typed),
        ]
    results = [run(*command, *files) for command, files in steps if files]
    if not arguments.format:
        results.append(tidy(arguments.build, [file for file in cpp if file.suffix == ".cpp"]))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
