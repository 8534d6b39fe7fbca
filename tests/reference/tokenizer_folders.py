"""Writes tests/fixtures/tokenizer_ids/folders.json: transformers' ids for variants of a folder.

A variant is a tiny model's tokenizer.json with some entries replaced, beside a
tokenizer_config.json and, if it says so, the model's config.json.
"""

import json
import random
import shutil
import tempfile
from pathlib import Path

from transformers import AutoTokenizer

FIXTURES = Path(__file__).parents[1] / "fixtures"
TEXTS = [
    "The cat\n",
    "  the  Cat   is \t old ",
    " ",
    "",
    "a <mask> b</s> c  <mask>",
    "Café [MASK] 你好",
    "a <new> the<new>  is <new> ",
]
GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
LEFT = {"direction": "Left", "max_length": 99, "strategy": "LongestFirst", "stride": 0}


def described(model):
    return json.loads((FIXTURES / "models" / model / "tokenizer.json").read_text("utf-8"))


def bert_variants():
    cased = {"normalizer": described("tiny-bert")["normalizer"] | {"lowercase": False}}
    named = {"tokenizer_class": "BertTokenizer"}
    return [
        (cased, named, False),
        (cased, {"model_max_length": 99}, True),
        (cased, GENERIC | {"do_lower_case": True}, False),
        (cased, GENERIC | {"do_lower_case": True}, True),
        ({}, GENERIC | {"do_lower_case": False, "tokenize_chinese_chars": False}, False),
        ({"truncation": LEFT}, named, False),
        ({"truncation": LEFT}, GENERIC, False),
        ({"truncation": LEFT}, named | {"truncation_side": "right"}, False),
        ({"post_processor": None}, GENERIC, False),
    ]


def unigram_variants():
    def merging(content, *before):
        merge = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": content}
        steps = ["the model's own", *before, merge]
        return {"normalizer": {"type": "Sequence", "normalizers": steps}}

    tokens = [
        token | {"lstrip": token["content"] == "<mask>"}
        for token in described("tiny-xlm-roberta")["added_tokens"]
    ]
    new = {"id": 295, "content": "<new>", "special": False, "normalized": True}
    alone = {"pre_tokenizer": METASPACE}
    strip = {"type": "Strip", "strip_left": False, "strip_right": True}
    return [
        (alone, GENERIC, False),
        (alone, GENERIC, True),
        (alone, {"tokenizer_class": "XLMRobertaTokenizer"}, True),
        (alone | {"normalizer": None}, GENERIC, False),
        (alone | merging(" ") | {"added_tokens": tokens}, GENERIC, False),
        (alone | merging("▁", strip), GENERIC, False),
        (
            alone | merging("▁", strip) | {"added_tokens": [*tokens, tokens[0] | new]},
            GENERIC,
            False,
        ),
        (alone | {"post_processor": None}, GENERIC, False),
    ]


def case(model, changes, settings, with_model_config, texts):
    own = described(model)
    text = json.dumps(own | changes).replace('"the model\'s own"', json.dumps(own["normalizer"]))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "tokenizer.json").write_text(text, "utf-8")
        (folder / "tokenizer_config.json").write_text(json.dumps(settings), "utf-8")
        if with_model_config:
            shutil.copy(FIXTURES / "models" / model / "config.json", folder)
        tokenizer = AutoTokenizer.from_pretrained(folder)
    return {
        "model": model,
        "changes": changes,
        "settings": settings,
        "with_model_config": with_model_config,
        "ids": tokenizer(texts).input_ids,
        "cut": tokenizer("the cat is in the old house", truncation=True, max_length=5).input_ids,
    }


if __name__ == "__main__":
    generator = random.Random(0)
    pool = [" ", "  ", "\n", "\t", "\u00a0", "a", "The", "cat", "<mask>", "<new>", "☃"]
    texts = TEXTS + ["".join(generator.choices(pool, k=6)) for _ in range(20)]
    cases = [case("tiny-bert", *variant, texts) for variant in bert_variants()]
    cases += [case("tiny-xlm-roberta", *variant, texts) for variant in unigram_variants()]
    result = json.dumps({"texts": texts, "cases": cases}, ensure_ascii=False, separators=(",", ":"))
    (FIXTURES / "tokenizer_ids" / "folders.json").write_text(result + "\n", "utf-8")
