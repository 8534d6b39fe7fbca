"""Writes tests/fixtures/tokenizer_ids: what transformers and SentencePiece make of some texts.

The digests of the real models need scripts/fetch_test_models.sh and THAW_DATA_DIR.
"""

import itertools
import json
import math
import os
import random
import tempfile
from pathlib import Path

import sentencepiece
from transformers import AddedToken, AutoTokenizer

FIXTURES = Path(__file__).parents[1] / "fixtures"
OUTPUT = FIXTURES / "tokenizer_ids"
REAL_MODELS = [
    "FacebookAI/xlm-roberta-base",
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "sentence-transformers/all-MiniLM-L6-v2",
    "FacebookAI/roberta-base",
    "answerdotai/ModernBERT-base",
    "distilbert/distilgpt2",
    "google-t5/t5-small",
]
DATA_SETS = ["afrisenti-swahili", "banking77", "sib200"]
TEXTS = [
    "",
    " \t\r\n",
    "Hello World!",
    "  The cat's   running,\tisn't it?\n",
    "unbelievable: lowest, newest ... $5+3=8 ##ing",
    "Ein schöner Tag, schön. Straße; café cafe\u0301 İstanbul ΟΔΟΣ",
    "Привет, мир — «ответ»",
    "你好世界。a你b\uf900 한국어 ภาษาไทย",
    "ice \U0001f9ca\U0001f9ca snow ❄\ufe0f \U0001f468\u200d\U0001f469\u200d\U0001f467",
    "ca\x00t do\x07g\x7f bi\u200brd f\u00adox \ufffd \ue000 a\u00a0b\u3000c",
    "ﬁlm… Ｈｅｌｌｏ",
    "a [MASK] b[SEP]c [mask] [UNK]",
    "a <mask> b</s>c  <mask>. <unk>",
    "a" * 100 + " " + "b" * 101,
]
ADDED_TEXTS = [
    "a <New> cat, a<New>b <NEW> <new>",
    "<Newest> <New><New> <Ne",
    "thaw thaws unthaw (thaw) thaw_ 1thaw",
    "<Sys> <sys> x<Sys>y",
    "Ｈ <Ｎew> the catcher",
]


def load(name, **options):
    return AutoTokenizer.from_pretrained(FIXTURES / "models" / name, **options)


def encoded(tokenizer, *texts, **options):
    result = tokenizer(
        *texts, return_token_type_ids=True, return_special_tokens_mask=True, **options
    )
    return dict(result)


def singles(tokenizer, texts):
    cases = []
    for text in texts:
        ids = tokenizer(text).input_ids
        cases.append(
            {
                "text": text,
                "ids": ids,
                "tokens": tokenizer.tokenize(text),
                "decoded": tokenizer.decode(ids),
                "plain": tokenizer.decode(ids, skip_special_tokens=True),
                "mask": tokenizer.get_special_tokens_mask(ids, already_has_special_tokens=True),
            }
        )
    return cases


def truncations(name):
    """Pairs of existing words, so that each is one token. "ids" is null where it refuses."""
    cases = []
    strategies = ["longest_first", "only_first", "only_second"]
    sizes = [(6, 6), (6, 5), (5, 6), (1, 7), (7, 1), (2, 2)]
    words = "the a in and is of was".split()  # noqa: SIM905
    for side, strategy in itertools.product(["right", "left"], strategies):
        tokenizer = load(name, truncation_side=side)
        for (a, b), length in itertools.product(sizes, [9, 10] if side == "right" else [10]):
            first, second = " ".join(words[:a]), " ".join(words[::-1][:b])
            try:
                ids = tokenizer(first, second, truncation=strategy, max_length=length).input_ids
            except Exception:  # tokenizers raises the base class.
                ids = None
            cases.append([first, second, length, strategy, side, ids])
    return cases


def batches(name):
    firsts, seconds = (
        ["Hello World!", "a", "the cat sat in the old house"],
        ["good", "a test", "no"],
    )
    return {
        "firsts": firsts,
        "seconds": seconds,
        "longest": encoded(load(name), firsts, padding=True),
        "pairs": encoded(load(name), firsts, seconds, padding=True, truncation=True, max_length=11),
        "fixed": encoded(load(name), firsts, padding="max_length", max_length=20),
        "left": encoded(
            load(name, padding_side="left"), firsts, padding=True, pad_to_multiple_of=8
        ),
        "bare": encoded(load(name), firsts, seconds, padding=True, add_special_tokens=False),
    }


def with_added_tokens(name):
    tokenizer = load(name)
    tokenizer.add_tokens(["<New>", "<Newest>", "cat", AddedToken("thaw", single_word=True)])
    tokenizer.add_special_tokens({"extra_special_tokens": ["<Sys>"]})
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        saved = json.loads((Path(folder) / "tokenizer.json").read_text(encoding="utf-8"))
    return {
        "size": len(tokenizer),
        "listed": saved["added_tokens"],
        "cases": [[text, tokenizer(text).input_ids] for text in ADDED_TEXTS],
    }


def tiny_cases(name, overrides):
    overridden = load(name, **overrides)
    return {
        "singles": singles(load(name), TEXTS),
        "truncations": truncations(name),
        "batches": batches(name),
        "added": with_added_tokens(name),
        "overridden": {
            "size": len(overridden),
            "ids": overridden.convert_tokens_to_ids(list(overrides.values())),
        },
    }


def random_texts():
    pool = "abcdeimnrstABCÉéÖöİß0  \t.,'#你界мир\u0301\u0327\u200b\x01\u00a0\u2028¿\U0001f600ǅẞ"
    generator = random.Random(0)
    return ["".join(generator.choices(pool, k=12)) for _ in range(20)]


def bert_settings():
    texts = [TEXTS[2], *TEXTS[5:8], *random_texts()]
    settings = [
        {},
        {"do_lower_case": False},
        {"do_lower_case": False, "strip_accents": True},
        {"strip_accents": False},
        {"tokenize_chinese_chars": False},
    ]
    return {
        "texts": texts,
        "cases": [[each, load("tiny-bert", **each)(texts).input_ids] for each in settings],
    }


def sampling(text, alpha):
    """Every split of the text with its probability, best first."""
    model = FIXTURES / "models" / "tiny-xlm-roberta" / "sentencepiece.bpe.model"
    splits = sentencepiece.SentencePieceProcessor(str(model)).nbest_encode(
        text, nbest_size=512, out_type="immutable_proto"
    )
    weights = [math.exp(alpha * split.score) for split in splits.nbests]
    ids = [[piece.id + 1 if piece.id else 3 for piece in split.pieces] for split in splits.nbests]
    chances = [round(weight / sum(weights), 6) for weight in weights]
    return {"text": text, "alpha": alpha, "splits": list(zip(ids, chances, strict=True))}


def digest(rows):
    """FNV-1a over the ids, each taken as one unit."""
    value = 0xCBF29CE484222325
    for token in itertools.chain.from_iterable(rows):
        value = (value ^ token) * 0x100000001B3 % 2**64
    return value


def real_cases(name):
    tokenizer = AutoTokenizer.from_pretrained(name, local_files_only=True)
    data = Path(os.environ["THAW_DATA_DIR"])
    digests = {}
    for path in sorted(path for name in DATA_SETS for path in data.glob(f"{name}/*.[ct]sv")):
        parts = path.read_bytes().decode().replace("\t", "\n").split("\n")
        rows = tokenizer([part for part in parts if part], verbose=False).input_ids
        digests[path.relative_to(data).as_posix()] = digest(rows)
    sizes = {"size": len(tokenizer), "max_length": tokenizer.model_max_length}
    return sizes | {"ids": tokenizer(TEXTS).input_ids, "digests": digests}


def write(name, value):
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    (OUTPUT / f"{name}.json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    OUTPUT.mkdir(exist_ok=True)
    new = {"pad_token": "<p>", "mask_token": "<m>"}
    write("tiny-bert", tiny_cases("tiny-bert", {"cls_token": "<c>", "sep_token": "<e>", **new}))
    ends = {"bos_token": "<c>", "eos_token": "<e>"}
    write("tiny-xlm-roberta", tiny_cases("tiny-xlm-roberta", ends | new))
    write("bert-settings", bert_settings())
    write("sampling", sampling("the ☃☃ is", 0.3))
    write("real", {"texts": TEXTS, "models": {name: real_cases(name) for name in REAL_MODELS}})
