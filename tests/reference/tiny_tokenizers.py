"""Writes tests/fixtures/tokenizers: tiny tokenizers with the stages of well-known ones.

Each is trained on the few sentences of tiny_models.py.
"""

import json
import shutil
import string
from pathlib import Path

from tiny_models import CORPUS
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

FIXTURES = Path(__file__).parents[1] / "fixtures"
OUTPUT = FIXTURES / "tokenizers"
LINES = [*CORPUS, "    if x:\n\n\t\treturn 1000 ## # aaaa ....\r\n" * 3]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CLIP_WORDS = (
    r"<\|startoftext\|>|<\|endoftext\|>|'s|'t|'re|'ve|'m|'ll|'d"
    r"|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+"
)
GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}
END = "<|endoftext|>"


def assemble(model, **stages):
    tokenizer = Tokenizer(model)
    for name, stage in stages.items():
        setattr(tokenizer, name, stage)
    return tokenizer


def learn_merges(stages, suffix=""):
    learner = assemble(models.BPE(), **stages)
    trainer = trainers.BpeTrainer(vocab_size=260, show_progress=False)
    learner.train_from_iterator(LINES, trainer)
    merges = [tuple(pair) for pair in json.loads(learner.to_str())["model"]["merges"]]
    if not suffix:
        return merges
    return [pair for left, right in merges for pair in [(left, right + suffix), (left, right)]]


def bpe(first, stages, merges, more=(), **options):
    tokens = dict.fromkeys([*first, *(left + right for left, right in merges), *more])
    vocabulary = {token: index for index, token in enumerate(tokens)}
    return assemble(models.BPE(vocabulary, merges, **options), **stages)


def byte_level(special, post_processor=None, more=(), options=None, **stages):
    stages.setdefault("pre_tokenizer", pre.ByteLevel(add_prefix_space=False))
    alphabet = sorted(pre.ByteLevel.alphabet())
    tokenizer = bpe([*special, *alphabet], stages, learn_merges(stages), more, **(options or {}))
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = post_processor
    tokenizer.add_special_tokens(special)
    return tokenizer


def split_bytes(pattern):
    spell = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre.Sequence([pre.Split(Regex(pattern), "isolated"), spell])


def byte_fallback(special, strips, **stages):
    merges = [("▁", "▁"), *learn_merges({"pre_tokenizer": pre.Metaspace()})]
    # As in files that were converted from SentencePiece, a merge may outrank those that it needs.
    merges = [merges[-1], *dict.fromkeys(merges[:-1])]
    letters = sorted({character for pair in merges for character in "".join(pair)})
    options = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    tokenizer = bpe([*special, *BYTES, *letters], stages, merges, **options)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, *[decoders.Strip(" ", 1)] * strips])
    start = special[1]
    tokenizer.post_processor = processors.TemplateProcessing(
        f"{start} $A", f"{start} $A {start}:1 $B:1", [(start, 1)]
    )
    tokenizer.add_special_tokens(special)
    return tokenizer


def unigram(special, single, pair, more=(), **stages):
    learner = assemble(models.Unigram(), **stages)
    trainer = trainers.UnigramTrainer(
        vocab_size=240, initial_alphabet=list(string.ascii_letters), show_progress=False
    )
    learner.train_from_iterator(LINES, trainer)
    # Round scores make many splits tie.
    pieces = sorted(
        (p, round(s * 4) / 4) for p, s in json.loads(learner.to_str())["model"]["vocab"]
    )
    pieces = [(token, 0.0) for token in [*special, *more]] + pieces
    tokenizer = assemble(models.Unigram(pieces, 2, byte_fallback=bool(more)), **stages)
    tokenizer.decoder = decoders.Sequence([decoders.Metaspace(), decoders.ByteFallback()])
    framing = [(token, special.index(token)) for token in single.split() if token != "$A"]
    tokenizer.post_processor = processors.TemplateProcessing(single, pair, framing)
    tokenizer.add_special_tokens(special)
    return tokenizer


def gpt2():
    trims = processors.ByteLevel(trim_offsets=False)
    return byte_level([END], trims), {"tokenizer_class": "GPT2Tokenizer"}


def roberta():
    frame = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), True, False)
    tokenizer = byte_level(["<s>", "<pad>", "</s>", "<unk>"], frame, more=["<mask>"])
    tokenizer.add_special_tokens([AddedToken("<mask>", lstrip=True, special=True)])
    return tokenizer, {"tokenizer_class": "RobertaTokenizer"}


def modernbert():
    tokenizer = byte_level([END], normalizer=norm.NFC())
    tokenizer.add_tokens(["    ", "   ", "  "])
    special = ["[CLS]", "[SEP]", "[PAD]"]
    tokenizer.add_special_tokens([*special, AddedToken("[MASK]", lstrip=True, special=True)])
    framing = [(token, tokenizer.token_to_id(token)) for token in special]
    tokenizer.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B [SEP]", framing
    )
    return tokenizer, GENERIC | {"cls_token": "[CLS]", "sep_token": "[SEP]", "pad_token": "[PAD]"}


def smollm():
    split = pre.Sequence([pre.Digits(True), pre.ByteLevel(add_prefix_space=False)])
    settings = {"tokenizer_class": "GPT2Tokenizer", "eos_token": END}
    return byte_level([END, "<|im_start|>"], pre_tokenizer=split), settings


def llama3():
    start, end = "<|begin_of_text|>", "<|end_of_text|>"
    frame = processors.TemplateProcessing(f"{start} $A", f"{start} $A {start}:1 $B:1", [(start, 0)])
    tokenizer = byte_level(
        [start, end],
        processors.Sequence([processors.ByteLevel(trim_offsets=False), frame]),
        more=["Ġzebra"],  # No merge leads to it.
        options={"ignore_merges": True},
        pre_tokenizer=split_bytes(LLAMA3_WORDS),
    )
    return tokenizer, GENERIC | {"bos_token": start, "eos_token": end, "chat_template": "{{ 1 }}"}


def bloom():
    split = split_bytes(" ?[^(\\s|[.,!?…。，、।۔،])]+")
    return byte_level(["<unk>", "<s>", "</s>", "<pad>"], pre_tokenizer=split), {}


def clip():
    words = pre.Split(Regex(CLIP_WORDS), "removed", invert=True)
    stages = {
        "normalizer": norm.Sequence(
            [norm.NFC(), norm.Replace(Regex(r"\s+"), " "), norm.Lowercase()]
        ),
        "pre_tokenizer": pre.Sequence([words, pre.ByteLevel(add_prefix_space=False)]),
    }
    alphabet = sorted(pre.ByteLevel.alphabet())
    special = ["<|startoftext|>", END]
    first = [*special, *alphabet, *(f"{character}</w>" for character in alphabet)]
    merges = learn_merges(stages, "</w>")[:200]
    tokenizer = bpe(first, stages, merges, unk_token=END, end_of_word_suffix="</w>")
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.RobertaProcessing((END, 1), (special[0], 0), False, False)
    tokenizer.add_special_tokens(special)
    return tokenizer, {"tokenizer_class": "CLIPTokenizer", "model_max_length": 77}


def llama():
    marks = norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])
    settings = {"tokenizer_class": "LlamaTokenizer", "eos_token": "</s>", "pad_token": None}
    return byte_fallback(["<unk>", "<s>", "</s>"], True, normalizer=marks), settings


def mistral():
    marks = pre.Metaspace(prepend_scheme="first", split=False)
    return byte_fallback(["<unk>", "<s>", "</s>"], True, pre_tokenizer=marks), {}


def gemma():
    tokenizer = byte_fallback(
        ["<unk>", "<bos>", "<eos>", "<pad>"],
        False,
        normalizer=norm.Replace(" ", "▁"),
        pre_tokenizer=pre.Split(" ", "merged_with_previous"),
    )
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ["\n", "\n\n", "▁▁"]])
    return tokenizer, {"tokenizer_class": "GemmaTokenizer"}


def t5():
    character_map = Tokenizer.from_file(str(FIXTURES / "models/tiny-xlm-roberta/tokenizer.json"))
    tokenizer = unigram(
        ["<pad>", "</s>", "<unk>"],
        "$A </s>",
        "$A </s> $B </s>",
        normalizer=character_map.normalizer,
        pre_tokenizer=pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace()]),
    )
    return tokenizer, {"tokenizer_class": "T5Tokenizer"}


def deberta():
    tokenizer = unigram(
        ["[PAD]", "[CLS]", "[UNK]", "[SEP]"],
        "[CLS] $A [SEP]",
        "[CLS] $A [SEP] $B:1 [SEP]:1",
        more=BYTES,
        normalizer=norm.Sequence([norm.Strip(), norm.NFKC(), norm.Replace(Regex(" {2,}"), " ")]),
        pre_tokenizer=pre.Metaspace(),
    )
    return tokenizer, {"tokenizer_class": "DebertaV2Tokenizer"}


def write(name, tokenizer, settings):
    folder = OUTPUT / name
    folder.mkdir(parents=True)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    if settings:
        (folder / "tokenizer_config.json").write_text(json.dumps(settings) + "\n", "utf-8")
    if name in ("gpt2", "roberta", "clip"):
        tokenizer.model.save(str(folder))


if __name__ == "__main__":
    shutil.rmtree(OUTPUT, ignore_errors=True)
    families = [gpt2, roberta, modernbert, smollm, llama3, bloom, clip, llama, mistral, gemma]
    for family in [*families, t5, deberta]:
        write(family.__name__, *family())
