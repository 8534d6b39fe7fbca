"""Writes src/text/tokenizer/stages/unicode_recent.h: where tokenizers' tables are behind Unicode.

It asks tokenizers about every character, and compares the answers with those of the utf8proc that
is named on the command line, such as "$CONDA_PREFIX/lib/libutf8proc.so" of the build environment.
"""

import ctypes
import sys
from collections.abc import Callable
from pathlib import Path

from tokenizers import normalizers, pre_tokenizers

OUTPUT = Path(__file__).parents[1] / "src/text/tokenizer/stages/unicode_recent.h"
HEAD = """\
// Written by scripts/unicode_recent.py. Hugging Face's tokenizers class and normalise characters by
// tables of Unicode 8 and 9. These are the characters that have been added or moved since.
#pragma once

#include <array>

namespace thaw::detail::tokenizing {

struct CharacterRange {
  char32_t first;
  char32_t last;
};

// clang-format off
"""
TAIL = "// clang-format on\n\n}  // namespace thaw::detail::tokenizing\n"
CHARACTERS = [chr(code) for code in range(0x80, 0x110000) if not 0xD800 <= code <= 0xDFFF]

utf8proc = ctypes.CDLL(sys.argv[1])
utf8proc.utf8proc_category_string.restype = ctypes.c_char_p
utf8proc.utf8proc_NFKD.restype = ctypes.c_char_p
CATEGORY = {c: utf8proc.utf8proc_category_string(ord(c)).decode() for c in CHARACTERS}
ASSIGNED = [c for c in CHARACTERS if CATEGORY[c] not in ("Cn", "Co")]


def is_removed_by(normalizer: normalizers.Normalizer) -> Callable[[str], bool]:
    return lambda character: not normalizer.normalize_str(character)


def is_punctuation(character: str) -> bool:
    return len(pre_tokenizers.Punctuation().pre_tokenize_str(f"a{character}")) == 2


def is_normalized_otherwise(character: str) -> bool:
    # Between the marks of the highest class and the lowest, any other mark changes its place.
    text = f"\u0345{character}\u0334"
    return bool(
        normalizers.NFKD().normalize_str(text) != utf8proc.utf8proc_NFKD(text.encode()).decode()
    )


def differences(ours: Callable[[str], bool], theirs: Callable[[str], bool]) -> list[set[str]]:
    """The characters that only Unicode has in a class, and those that only tokenizers has."""
    now, then = (set(filter(test, ASSIGNED)) for test in (ours, theirs))
    return [now - then, then - now]


def table(name: str, comment: str, characters: set[str]) -> str:
    ranges: list[list[int]] = []
    for code in sorted(map(ord, characters)):
        if ranges and ranges[-1][1] == code - 1:
            ranges[-1][1] = code
        else:
            ranges.append([code, code])
    cells = [f"{{0x{first:04X}, 0x{last:04X}}}," for first, last in ranges]
    rows = "".join(f"    {' '.join(cells[at : at + 5])}\n" for at in range(0, len(cells), 5))
    declaration = f"inline constexpr auto {name} = std::to_array<CharacterRange>"
    return f"/// {comment}\n{declaration}({{\n{rows}}});\n"


def main() -> None:
    cleaner = normalizers.BertNormalizer(True, False, False, False)
    stripper = normalizers.BertNormalizer(False, False, True, False)
    is_whole = {c for c in ASSIGNED if normalizers.NFD().normalize_str(c) == c}
    punctuation = differences(lambda c: CATEGORY[c][0] == "P", is_punctuation)
    controls = differences(lambda c: CATEGORY[c] in ("Cc", "Cf"), is_removed_by(cleaner))
    nonspacing = differences(lambda c: CATEGORY[c] == "Mn", is_removed_by(stripper))
    marks = differences(lambda c: CATEGORY[c][0] == "M", is_removed_by(normalizers.StripAccents()))
    tables = [
        table(
            "recently_normalized",
            "They have no decomposition there, and the combining class 0.",
            set(filter(is_normalized_otherwise, ASSIGNED)),
        ),
        table(
            "recently_classed",
            "They are not punctuation, format characters or non-spacing marks there.",
            punctuation[0] | controls[0] | nonspacing[0],
        ),
        table("recent_marks", "They are not marks there.", marks[0]),
        table("former_punctuation", "They are still punctuation there.", punctuation[1]),
        table("former_marks", "They are still marks there.", marks[1]),
        table(
            "former_nonspacing_marks",
            "They are still non-spacing marks there.",
            nonspacing[1] & is_whole,
        ),
    ]
    OUTPUT.write_text(HEAD + "\n".join(tables) + TAIL, "utf-8")


if __name__ == "__main__":
    main()
