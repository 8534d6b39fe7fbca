"""Writes tests/fixtures/encoder: what transformers computes for the tiny and the real models.

Each case of a file holds its inputs and outputs under its own prefix. Tensors over tokens hold the
real tokens only. Name some of the real models to leave out the others, or pass --tiny for none.
"""

import sys
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file

FIXTURES = Path(__file__).parents[1] / "fixtures"
OUT = FIXTURES / "encoder"
REAL_MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "google-bert/bert-base-uncased",
    "FacebookAI/xlm-roberta-base",
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
]
MASK = torch.tensor(
    [
        [1, 1, 1, 1, 1, 1, 1],
        [1, 1, 1, 0, 0, 0, 0],
        [0, 0, 1, 1, 1, 1, 1],
        [1, 0, 1, 1, 0, 1, 0],
    ]
)


def waves(*shape):
    """Fixed weights that the tests can make too."""
    return torch.arange(torch.Size(shape).numel()).cos().reshape(shape)


def load(name, kind=transformers.AutoModel, **config):
    return kind.from_pretrained(name, attn_implementation="eager", **config).eval()


def run(model, **inputs):
    output = model(**inputs, output_hidden_states=True, output_attentions=True)
    real = inputs.get("attention_mask", torch.ones(output.last_hidden_state.shape[:2])).bool()
    return output, real, inputs | {"last_hidden_state": output.last_hidden_state[real]}


def tiny_cases(folder):
    model = load(folder)
    config = model.config
    is_distilled = config.model_type == "distilbert"  # No pooler, and it ignores token types.
    ids = torch.randint(5, config.vocab_size, MASK.shape)
    padded = {
        "input_ids": ids.masked_fill(MASK == 0, config.pad_token_id),
        "attention_mask": MASK,
        "token_type_ids": torch.randint(2 if is_distilled else config.type_vocab_size, MASK.shape),
    }
    # A pad id that is not masked is a token, whose rows in the tables still get no gradient.
    padded["input_ids"][0, 3] = config.pad_token_id

    output, _, case = run(model, input_ids=ids)
    yield "plain", case if is_distilled else case | {"pooler_output": output.pooler_output}

    output, real, case = run(model, **padded)
    pairs = real[:, None, :, None] & real[:, None, None, :]
    case["hidden_states"] = torch.stack([hidden[real] for hidden in output.hidden_states])
    case["attentions"] = torch.stack([each.masked_select(pairs) for each in output.attentions])
    hidden = case["last_hidden_state"]
    pooled = 0 if is_distilled else output.pooler_output[0].sum()
    ((hidden * waves(*hidden.shape)).sum() + pooled).backward()
    for name, parameter in model.named_parameters():
        gradient = parameter.grad.reshape(len(parameter), -1)
        case[f"gradient.{name}"] = gradient @ waves(gradient.shape[1])
    yield "padded", case

    yield "positions", run(model, **padded, position_ids=torch.randint(2, 100, (1, 7)))[2]
    yield "embeds", run(model, inputs_embeds=torch.randn(4, 7, 32), attention_mask=MASK)[2]
    if is_distilled:
        yield "relu", run(load(folder, activation="relu"), **padded)[2]
    if config.model_type in ("distilbert", "roberta"):
        return  # The rest is the same code for them, and task_models.py has their heads.
    for activation in ["relu", "gelu_new", "gelu_pytorch_tanh"]:
        yield activation, run(load(folder, hidden_act=activation), **padded)[2]
    yield "eps", run(load(folder, layer_norm_eps=0.1), **padded)[2]

    labels = dict(enumerate(["no", "yes", "später"]))
    kind = transformers.AutoModelForSequenceClassification
    model = load(folder, kind, id2label=labels, classifier_dropout=0.25)
    for parameter in model.classifier.parameters():
        parameter.data = 0.3 * torch.randn_like(parameter)
    model.config.architectures = [type(model).__name__]
    model.config.to_json_file(OUT / f"{folder.name}-classifier.json")
    (OUT / f"{folder.name}-classifier.txt").write_text("\n".join(model.state_dict()) + "\n")
    right_padded = {name: tensor[[0, 1, 3]] for name, tensor in padded.items()}
    yield "classifier", model.classifier.state_dict()
    yield "classified", right_padded | {"logits": model(**right_padded).logits}


def real_cases(name):
    """Every 13th number of short texts, and every 211th of one that fills the model."""
    model = load(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    texts = ["Hello World!", "Why was my card payment declined yesterday?", "Habari, rafiki. 你好"]
    long_text = " ".join(f"The river thaws on day {day}." for day in range(100))
    for case, batch, side, stride in [
        ("right", texts, "right", 13),
        ("left", texts, "left", 13),
        ("long", [long_text], "right", 211),
    ]:
        options = {"padding": True, "padding_side": side, "truncation": True, "max_length": 512}
        with torch.no_grad():
            result = run(model, **tokenizer(batch, return_tensors="pt", **options))[2]
        hidden = result.pop("last_hidden_state")
        result = {key: tensor.int() for key, tensor in result.items()}
        yield case, result | {"sample": hidden.flatten()[::stride], "stride": torch.tensor(stride)}


def write(name, cases):
    tensors = {
        f"{case}.{key}": tensor.detach().clone().contiguous()
        for case, entries in cases
        for key, tensor in entries.items()
    }
    save_file(tensors, OUT / f"{name}.safetensors")


if __name__ == "__main__":
    OUT.mkdir(exist_ok=True)
    torch.manual_seed(0)
    for name in ["tiny-bert", "tiny-xlm-roberta", "tiny-distilbert", "tiny-roberta"]:
        write(name, tiny_cases(FIXTURES / "models" / name))
    if "--tiny" not in sys.argv:
        for name in sys.argv[1:] or REAL_MODELS:
            write(name.split("/")[1], real_cases(name))
