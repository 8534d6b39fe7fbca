"""Writes tests/fixtures/models: whole Hugging Face folders with seeded random weights.

Name some of them, such as tiny-bert, to leave the others as they are.
"""

import contextlib
import io
import shutil
import string
import sys
import tempfile
import unicodedata
from pathlib import Path

import sentencepiece
import torch
import transformers

MODELS = Path(__file__).parents[1] / "fixtures" / "models"
POSITIONS = 128
SHAPE = {
    "hidden_size": 32,
    "num_attention_heads": 4,
    "num_hidden_layers": 3,
    "intermediate_size": 64,
}

CORPUS = """\
Hello World! This is a test of the tokenizer, and it is not a long one.
The river freezes in winter and thaws again when the spring comes.
A cat sat on the mat while the dog was running in the garden.
I lost my card yesterday. How can I get a new card, and how long does it take?
Why was my payment declined? The money is still in my account.
Please transfer 250 euros to the other bank before Friday, the 13th.
We are training a small model: first the head, then the layers under it.
What a good film that was! The music was great, but the ending was bad.
She walked slowly to the station, waited for the train and read the news.
They played with a red ball, a green kite and a blue boat on the water.
Where is the nearest cash machine? When does the shop open in the morning?
The quick brown fox jumps over the lazy dog and hides in the forest.
Ein schöner Tag: über die Brücke gehen, Kaffee trinken, die Straße sehen.
Le café est déjà fermé. Habari za asubuhi, rafiki yangu. Привет, мир. 你好世界。
A photo of a bird, a painting of a house, a drawing of an old tree.
Nothing is unbelievable: the lowest, the newest and the widest are all learning.
""".splitlines()

WORDS = """
the an and or not is are was be have has do does can will would it this that you my your we they he
she of to in on at for with from by how what why when where hello world test token good bad great
new old long small low want run play walk train learn model layer word cat dog bird fox tree house
river water snow ice winter spring photo painting film music card bank money pay account transfer
cash lost red green blue quick brown lazy over un believ cafe schon uber tag мир
""".split()  # noqa: SIM905
ENDINGS = ["ing", "ed", "er", "est", "ly", "ment", "able", "izer", "es", "ful"]


def randomize(model, seed):
    """Weights far from their initial values, so that a swapped or dropped tensor shows."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            noise = torch.randn(parameter.shape, generator=generator)
            if name.endswith(("LayerNorm.weight", "layer_norm.weight")):
                parameter.copy_(1 + 0.2 * noise)
            elif name.endswith("bias"):
                parameter.copy_(0.1 * noise)
            elif "word_embeddings" in name:
                parameter.copy_(noise)
            elif "embeddings" in name:
                parameter.copy_(0.3 * noise)
            else:
                parameter.copy_(noise / parameter.shape[1] ** 0.5)
    return model


def fresh(name):
    folder = MODELS / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def write_bert():
    folder = fresh("tiny-bert")
    letters = [*string.digits, *string.ascii_lowercase, *"ßприветм"]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.punctuation, *"你好世界。"]
    tokens += [*letters, *(f"##{piece}" for piece in letters + ENDINGS), *WORDS]
    (folder / "vocab.txt").write_text("".join(f"{token}\n" for token in tokens), encoding="utf-8")
    vocab = {token: index for index, token in enumerate(tokens)}
    assert len(vocab) == len(tokens)
    transformers.BertTokenizer(vocab=vocab, model_max_length=POSITIONS).save_pretrained(folder)
    config = transformers.BertConfig(
        vocab_size=len(vocab), max_position_embeddings=POSITIONS, **SHAPE
    )
    randomize(transformers.BertModel(config), seed=1).save_pretrained(folder)


def train_sentencepiece():
    """A unigram model whose normalizer is a small part of the usual one, which takes 230 KB."""
    rules = {character: " " for character in "\t\n\r\u00a0\u3000"}
    for character in ["ﬁ", "…", *map(chr, range(0xFF01, 0xFF5F))]:
        rules[character] = unicodedata.normalize("NFKC", character)
    rules |= {unicodedata.normalize("NFD", character): character for character in "éàöü"}

    def hexadecimal(text):
        return " ".join(f"{ord(character):X}" for character in text)

    model = io.BytesIO()
    ascii_line = " ".join(string.ascii_letters + string.digits + string.punctuation)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        # The model records the name of this file.
        Path("rules.tsv").write_text(
            "".join(f"{hexadecimal(old)}\t{hexadecimal(new)}\n" for old, new in rules.items())
        )
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([*CORPUS, *(line.lower() for line in CORPUS), ascii_line]),
            model_writer=model,
            vocab_size=320,
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_tsv="rules.tsv",
            num_threads=1,
            minloglevel=2,
        )
    return model.getvalue()


def write_xlm_roberta():
    folder = fresh("tiny-xlm-roberta")
    (folder / "sentencepiece.bpe.model").write_bytes(train_sentencepiece())
    tokenizer = transformers.XLMRobertaTokenizer.from_pretrained(folder)
    tokenizer.model_max_length = POSITIONS
    tokenizer.save_pretrained(folder)
    config = transformers.XLMRobertaConfig(
        vocab_size=len(tokenizer),
        max_position_embeddings=POSITIONS + 2,  # Positions count from the pad id plus 1.
        type_vocab_size=1,
        layer_norm_eps=1e-5,
        **SHAPE,
    )
    randomize(transformers.XLMRobertaModel(config), seed=2).save_pretrained(folder)


def write_distilbert():
    folder = fresh("tiny-distilbert")
    tokens = (MODELS / "tiny-bert/vocab.txt").read_text(encoding="utf-8").splitlines()
    vocab = {token: index for index, token in enumerate(tokens)}
    transformers.DistilBertTokenizer(vocab, model_max_length=POSITIONS).save_pretrained(folder)
    config = transformers.DistilBertConfig(
        vocab_size=len(vocab),
        max_position_embeddings=POSITIONS,
        dim=SHAPE["hidden_size"],
        n_heads=SHAPE["num_attention_heads"],
        n_layers=SHAPE["num_hidden_layers"],
        hidden_dim=SHAPE["intermediate_size"],
    )
    randomize(transformers.DistilBertModel(config), seed=3).save_pretrained(folder)


def write_roberta():
    folder = fresh("tiny-roberta")
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    blank = transformers.RobertaTokenizer({token: i for i, token in enumerate(specials)}, [])
    tokenizer = blank.train_new_from_iterator([CORPUS], vocab_size=320)
    tokenizer.model_max_length = POSITIONS
    tokenizer.save_pretrained(folder)
    config = transformers.RobertaConfig(
        vocab_size=len(tokenizer),
        max_position_embeddings=POSITIONS + 2,
        type_vocab_size=1,
        layer_norm_eps=1e-5,
        **SHAPE,
    )
    assert tokenizer.pad_token_id == config.pad_token_id
    randomize(transformers.RobertaModel(config), seed=4).save_pretrained(folder)


if __name__ == "__main__":
    writers = {
        "tiny-bert": write_bert,
        "tiny-xlm-roberta": write_xlm_roberta,
        "tiny-distilbert": write_distilbert,
        "tiny-roberta": write_roberta,
    }
    for name in sys.argv[1:] or writers:
        writers[name]()
