"""Writes what tokenizers makes of some texts to tests/fixtures/tokenizer_ids.

pipelines.json has the folders of tiny_tokenizers.py, and stages.json each stage in the place of one
of theirs. classes.json is from transformers. Offsets are in bytes.
"""

import json
import random
import shutil
import tempfile
import unicodedata
from pathlib import Path

from tokenizer_ids import digest, write
from tokenizers import Tokenizer
from transformers import AutoTokenizer

FIXTURES = Path(__file__).parents[1] / "fixtures"
TEXTS = [
    "",
    " ",
    "Hello World! It's the zebra, isn't it? I'LL pay 1234567.",
    "  the  cat \t is\n\n    old \r\n",
    "Schön: cafe\u0301 İ ﬁlm… 你好 \U0001f9ca\u200d❄\ufe0f ſ",
    "a <mask> b</s>c <|endoftext|> [MASK]  <unk>aaaaa.....",
]
WORDS = ["The", "cat", "", "isn't", "12", "New York", "\u200b", "schön\U0001f9ca", "."]
PAIR = ["the cat is in the old house", "a dog runs over the river"]
LONG = "thethe" * 700 + "a" * 1501 + "...." * 300 + "ingerest" * 200


def generated_texts():
    generator = random.Random(0)
    assigned = [chr(c) for c in range(0x1FB00) if unicodedata.category(chr(c))[0] != "C"]
    marks = [character for character in assigned if unicodedata.combining(character)]
    composed = [c for c in assigned if unicodedata.decomposition(c)]
    pools = [
        assigned,
        marks,
        composed,
        [unicodedata.normalize("NFD", character) for character in [*composed, *"한국어"]],
        " \t\n\r\x00\x0b\x1c\x85\u00a0\u2003\u2028\u200d\ufeff\ufffd\ue000▁",
        [" ", "  ", "'s", "'T", "the", "ing", "The", "--", "-", "12", "٣", ".", "##", "</s>", "Ａ"],
        [" ", "a", "e", " the", "a"],
    ]
    return [
        "".join(generator.choice(generator.choice(pools)) for _ in range(12)) for _ in range(300)
    ]


def row(encoding, texts):
    """`texts` has the text of each token, which may be none."""
    offsets = [
        len(text[:end].encode())
        for text, span in zip(texts, encoding.offsets, strict=True)
        for end in span
    ]
    words = [-1 if word is None else word for word in encoding.word_ids]
    return {"ids": encoding.ids, "offsets": offsets, "words": words}


def encoded(tokenizer, text):
    encoding = tokenizer.encode(text)
    decoded = tokenizer.decode(encoding.ids, skip_special_tokens=False)
    return row(encoding, [text] * len(encoding)) | {"decoded": decoded}


def digests(tokenizer, texts):
    rows = [encoded(tokenizer, text) for text in texts]
    result = {key: digest(each[key] for each in rows) for key in ("ids", "offsets")}
    result["words"] = digest([word + 1 for word in each["words"]] for each in rows)
    return result | {"decoded": digest(each["decoded"].encode() for each in rows)}


def encoded_words(description):
    """As transformers does it with add_prefix_space. Other stages get the space from here."""
    split = description["pre_tokenizer"] or {}
    normalizer = description["normalizer"] or {}
    prefix = ""
    if split.get("type") == "ByteLevel":
        description = description | {"pre_tokenizer": split | {"add_prefix_space": True}}
    elif description["decoder"]["type"] == "ByteLevel" or normalizer.get("type") == "Replace":
        prefix = " "
    tokenizer = Tokenizer.from_str(json.dumps(description))
    encoding = tokenizer.encode([word and prefix + word for word in WORDS], is_pretokenized=True)
    return {"ids": encoding.ids, "words": row(encoding, [""] * len(encoding))["words"]}


def encoded_pair(tokenizer):
    tokenizer.enable_truncation(13)
    encoding = tokenizer.encode(*PAIR)
    tokenizer.no_truncation()
    sequences = [-1 if sequence is None else sequence for sequence in encoding.sequence_ids]
    texts = ["" if sequence < 0 else PAIR[sequence] for sequence in sequences]
    return row(encoding, texts) | {"types": encoding.type_ids, "sequences": sequences}


def described(folder):
    return json.loads((FIXTURES / folder / "tokenizer.json").read_text("utf-8"))


def pipeline_case(folder, generated):
    tokenizer = Tokenizer.from_file(str(FIXTURES / folder / "tokenizer.json"))
    return {
        "texts": [encoded(tokenizer, text) for text in TEXTS],
        "words": encoded_words(described(folder)),
        "pair": encoded_pair(tokenizer),
        "long": digest([tokenizer.encode(LONG).ids]),
        "generated": digests(tokenizer, generated),
    }


def class_case(name):
    """What transformers makes of vocab.json and merges.txt, with each of some settings."""
    own = json.loads((FIXTURES / "tokenizers" / name / "tokenizer_config.json").read_text("utf-8"))
    extras = [{}] if name == "clip" else [{}, {"add_prefix_space": True}]
    extras += [{"add_bos_token": True, "add_eos_token": True}] if name == "gpt2" else []
    extras += [{"pad_token": "!"}] if name == "clip" else []
    cases = []
    for extra in extras:
        with tempfile.TemporaryDirectory() as folder:
            for file in ("vocab.json", "merges.txt"):
                shutil.copy(FIXTURES / "tokenizers" / name / file, folder)
            Path(folder, "tokenizer_config.json").write_text(json.dumps(own | extra), "utf-8")
            tokenizer = AutoTokenizer.from_pretrained(folder)
        ids = tokenizer(TEXTS).input_ids
        decoded = tokenizer.batch_decode(ids, skip_special_tokens=True)
        pair = tokenizer(*PAIR).input_ids
        cases.append({"settings": own | extra, "ids": ids, "decoded": decoded, "pair": pair})
    return cases


def stage(kind, **settings):
    return {"type": kind} | settings


def normalizers():
    bert = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None}
    plain = ["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Nmt", "ByteLevel"]
    return [
        *map(stage, plain),
        stage("BertNormalizer", **bert, lowercase=True),
        stage("BertNormalizer", **dict.fromkeys(bert, False), lowercase=False),
        stage("BertNormalizer", **bert | {"strip_accents": True}, lowercase=False),
        stage("Strip", strip_left=True, strip_right=False),
        stage("Strip", strip_left=False, strip_right=True),
        stage("Prepend", prepend="é "),
        stage("Replace", pattern={"String": "."}, content=""),
        stage("Replace", pattern={"Regex": r"\s{2,}|\d"}, content="<é>"),
    ]


def pre_tokenizers():
    behaviors = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
    return [
        *map(stage, ["Whitespace", "WhitespaceSplit", "BertPreTokenizer"]),
        *(
            stage("Split", pattern={"Regex": r"[\s.a]"}, behavior=behavior, invert=invert)
            for behavior in behaviors
            for invert in (False, True)
        ),
        stage("Split", pattern={"Regex": "a*"}, behavior="MergedWithNext", invert=False),
        stage("Split", pattern={"String": "."}, behavior="Removed", invert=False),
        stage("Punctuation", behavior="Contiguous"),
        stage("Digits", individual_digits=False),
        stage("CharDelimiterSplit", delimiter="e"),
        stage("FixedLength", length=3),
        stage("ByteLevel", add_prefix_space=True, trim_offsets=True, use_regex=False),
        *(
            stage("Metaspace", replacement="_", prepend_scheme=scheme, split=True)
            for scheme in ("first", "never")
        ),
    ]


def other_stages():
    """A folder, and a JSON merge patch for it."""
    trim = {"trim_offsets": True, "add_prefix_space": True}
    frame = stage("BertProcessing", cls=["<s>", 1], sep=["</s>", 2])
    marked = {"[UNK]": 0, "a": 1, "##a": 2, "##e": 3, "ae": 4, "##aa": 5, "e": 6}
    merges = ["a ##e", "##a ##a"]
    return [
        ("gpt2", {"post_processor": stage("ByteLevel", **trim)}),
        ("roberta", {"post_processor": trim, "pre_tokenizer": trim}),
        (
            "mistral",
            {"post_processor": frame | dict.fromkeys(["single", "pair", "special_tokens"])},
        ),
        ("mistral", {"normalizer": stage("Strip", strip_left=True, strip_right=True)}),
        ("mistral", {"model": {"byte_fallback": False}}),
        ("mistral", {"model": {"byte_fallback": False, "fuse_unk": False}, "decoder": None}),
        ("llama3", {"model": {"ignore_merges": False}}),
        ("clip", {"decoder": stage("BPEDecoder", suffix="</w>")}),
        ("deberta", {"model": {"byte_fallback": False}}),
        ("../models/tiny-bert", {"model": {"max_input_chars_per_word": 3}}),
        ("../models/tiny-bert", {"decoder": {"cleanup": False, "prefix": "#"}}),
        ("../models/tiny-bert", {"model": {"type": "WordLevel"}}),
        (
            "../models/tiny-bert",
            {
                "added_tokens": [],
                "post_processor": None,
                "model": stage("BPE", merges=merges, vocab=None),
            },
            {"model": {"vocab": marked}},
        ),
    ]


def patched(value, patch):
    if not isinstance(patch, dict):
        return patch
    value = value if isinstance(value, dict) else {}
    merged = value | {key: patched(value.get(key), each) for key, each in patch.items()}
    return {key: each for key, each in merged.items() if each is not None}


def stage_case(generated, folder, *patches):
    description = described(f"tokenizers/{folder}")
    for patch in patches:
        description = patched(description, patch)
    tokenizer = Tokenizer.from_str(json.dumps(description))
    return {"folder": folder, "patches": patches, "digests": digests(tokenizer, TEXTS + generated)}


if __name__ == "__main__":
    generated = generated_texts()
    folders = [f"tokenizers/{path.name}" for path in sorted((FIXTURES / "tokenizers").iterdir())]
    folders += ["models/tiny-bert", "models/tiny-xlm-roberta"]
    inputs = {"texts": TEXTS, "words": WORDS, "pair": PAIR, "generated": generated}
    cases = {folder: pipeline_case(folder, generated) for folder in folders}
    # On such text SentencePiece, which decides for XLM-RoBERTa, differs from tokenizers.
    del cases["models/tiny-xlm-roberta"]["generated"], cases["models/tiny-xlm-roberta"]["long"]
    write("pipelines", inputs | {"cases": cases})

    bare = {"pre_tokenizer": None}
    variants = [("mistral", bare, {"normalizer": each}) for each in normalizers()]
    variants += [("mistral", bare, {"pre_tokenizer": each}) for each in pre_tokenizers()]
    write("classes", {name: class_case(name) for name in ("gpt2", "roberta", "clip")})
    write("stages", [stage_case(generated, *each) for each in [*variants, *other_stages()]])
