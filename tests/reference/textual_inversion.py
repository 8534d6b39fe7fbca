"""Writes tests/fixtures/textual_inversion: files in every layout, and what diffusers makes of them.

With arguments MODEL_FOLDER FILE, it instead has diffusers load a file that thaw saved.
"""

import json
import shutil
import sys
from pathlib import Path

import torch
from diffusers.loaders import TextualInversionLoaderMixin
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoTokenizer

FIXTURES = Path(__file__).parents[1] / "fixtures"
OUTPUT = FIXTURES / "textual_inversion"
WIDTH = 32

# Each is a list of sources, then keyword arguments of diffusers' load_textual_inversion.
CASES = {
    "one vector": (["one.safetensors"], {}),
    "many vectors": (["many.bin"], {}),
    "given token": (["many.bin"], {"token": "<other>"}),
    "bare vector": (["bare_vector.pt"], {"token": "<bare>"}),
    "bare rows": (["bare_rows.pt"], {"token": "<bare>"}),
    "a token for each row": (["bare_rows.pt"], {"token": ["<x>", "<y>"]}),
    "string_to_param": (["webui.pt"], {}),
    "emb_params": (["sketch.safetensors"], {"token": "sketch"}),
    "folder": (["concept"], {}),
    "subfolder": (["."], {"subfolder": "concept/old"}),
    "file name": (["concept"], {"weight_name": "learned_embeds.bin"}),
    "several": (["one.safetensors", "many.bin", "webui.pt"], {}),
    "several tokens": (["one.safetensors", "many.bin"], {"token": ["<x>", "<y>"]}),
}


class Pipeline(TextualInversionLoaderMixin):
    """The least that diffusers' loader needs."""

    hf_device_map = None

    def __init__(self, folder):
        self.components = {}
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.text_encoder = AutoModel.from_pretrained(folder)
        self.first_new = len(self.tokenizer)

    def new_tokens(self):
        return self.tokenizer.convert_ids_to_tokens(range(self.first_new, len(self.tokenizer)))

    def new_rows(self):
        return self.text_encoder.get_input_embeddings().weight.detach()[self.first_new :]


def write_files():
    torch.manual_seed(0)

    def rows(count):
        return torch.randn(count, WIDTH)

    (OUTPUT / "concept" / "old").mkdir(parents=True)
    save_file({"<cat-toy>": rows(1)[0]}, OUTPUT / "one.safetensors")
    torch.save({"<v1.5>": rows(3).half()}, OUTPUT / "many.bin")
    torch.save(rows(1)[0], OUTPUT / "bare_vector.pt")
    torch.save(rows(2), OUTPUT / "bare_rows.pt")
    webui = {"string_to_token": {"*": torch.tensor(265)}, "step": 500, "sd_checkpoint": None}
    inner = {"*": torch.nn.Parameter(rows(2))}
    torch.save(webui | {"string_to_param": inner, "name": "<style>"}, OUTPUT / "webui.pt")
    save_file({"emb_params": rows(2)}, OUTPUT / "sketch.safetensors")
    save_file({"<safe>": rows(1)}, OUTPUT / "concept" / "learned_embeds.safetensors")
    torch.save({"<pickled>": rows(1)}, OUTPUT / "concept" / "learned_embeds.bin")
    torch.save({"<old>": rows(2)}, OUTPUT / "concept" / "old" / "learned_embeds.bin")
    # diffusers refuses these two as they are.
    unnamed = {"string_to_param": torch.nn.ParameterDict({"*": rows(2)})}
    torch.save(webui | unnamed, OUTPUT / "unnamed.pt")
    save_file({"clip_l": rows(2), "clip_g": torch.randn(2, 8)}, OUTPUT / "xl.safetensors")


def write_expected():
    cases, tables = {}, {}
    for name, (sources, options) in CASES.items():
        case = {"sources": sources, "options": options}
        for model in ["tiny-bert", "tiny-xlm-roberta"]:
            pipeline = Pipeline(FIXTURES / "models" / model)
            pipeline.load_textual_inversion([str(OUTPUT / each) for each in sources], **options)
            first = pipeline.new_tokens()[0]
            prompt = f"a photo of {first}, and a{first} in winter"
            ids = pipeline.tokenizer(pipeline.maybe_convert_prompt(prompt, pipeline.tokenizer))
            case |= {"tokens": pipeline.new_tokens(), "prompt": prompt, model: ids.input_ids}
            tables[name] = pipeline.new_rows().clone()
        cases[name] = case
    (OUTPUT / "expected.json").write_text(json.dumps(cases, separators=(",", ":")) + "\n")
    save_file(tables, OUTPUT / "expected.safetensors")


def check_saved(folder, file):
    pipeline = Pipeline(folder)
    pipeline.load_textual_inversion(file)
    (vectors,) = load_file(file).values()
    assert torch.equal(pipeline.new_rows(), vectors)
    print("diffusers loads", pipeline.new_tokens())


if __name__ == "__main__":
    if len(sys.argv) > 1:
        check_saved(*sys.argv[1:])
    else:
        shutil.rmtree(OUTPUT, ignore_errors=True)
        write_files()
        write_expected()
