"""Write adapters with PEFT, and what PEFT computes with them, into tests/fixtures/lora.

Zoo has one layer of each kind that LoRA adapts. tests/adapt/zoo.h is the same model in C++.
"""

import copy
import json
import shutil
import warnings
from pathlib import Path

import peft
import torch
from safetensors.torch import save_file
from torch import nn
from transformers.pytorch_utils import Conv1D

FOLDER = Path(__file__).absolute().parents[1] / "fixtures" / "lora"


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(8, 12)
        self.down = nn.Linear(12, 8, bias=False)

    def forward(self, x):
        return x + self.down(self.up(x).tanh())


class Body(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(2))


class Zoo(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, 8, padding_idx=0)
        self.body = Body()
        self.turned = Conv1D(8, 8)
        self.attention = nn.MultiheadAttention(8, 2)
        self.line = nn.Conv1d(8, 8, 3, stride=2, padding=1, padding_mode="reflect")
        self.norm = nn.BatchNorm1d(8)
        self.plane = nn.Conv2d(2, 4, 3, padding="same", dilation=2)
        self.grouped = nn.Conv2d(4, 4, 1, groups=2)
        self.head = nn.Linear(4, 3)

    def forward(self, ids):
        x = self.embed(ids) * 1.5
        for block in self.body.blocks:
            x = block(x)
        x = self.turned(x).transpose(0, 1)
        x = x + self.attention(x, x, x)[0] + self.attention(x, x[:2], x[1:3])[0]
        x = self.norm(self.line(x.permute(1, 2, 0)))
        x = self.grouped(self.plane(x.unflatten(1, (2, 4))).tanh())
        return self.head(x.mean((2, 3)))


EVERY_KIND = ["embed", "up", "down", "turned", "line", "plane"]
ADAPTERS = {
    "plain": {"target_modules": EVERY_KIND, "r": 3, "lora_alpha": 5},
    # Beside a Conv1D, PEFT would transpose the update of out_proj.
    "attention": {"target_modules": ["attention"], "r": 3, "lora_alpha": 5},
    "dora": {"target_modules": EVERY_KIND, "r": 2, "lora_alpha": 3, "use_dora": True},
    "patterns": {
        "target_modules": r"body\.blocks\.\d+\.(up|down)|line",
        "exclude_modules": ["blocks.1.down"],
        "r": 4,
        "lora_alpha": 6,
        "use_rslora": True,
        "rank_pattern": {"up": 2, "^line": 1},
        "alpha_pattern": {r"0\.down": 1.5, "line": 9},
        "modules_to_save": ["head", "norm"],
    },
    "layers": {"target_modules": ["up"], "layers_to_transform": [1], "r": 2, "bias": "all"},
    "grouped": {"target_modules": ["grouped"], "r": 4},
}


def through_merged_attention(base, model, ids):
    """PEFT takes the update out of out_proj in place before backward, and so gives in_proj_weight
    a wrong gradient. This is the same forward by plain PyTorch."""
    layer = model.base_model.model.attention
    weights = {
        "in_proj_weight": base.attention.in_proj_weight + layer.get_delta_weight("default"),
        "out_proj.weight": base.attention.out_proj.weight
        + layer.base_layer.out_proj.get_delta_weight("default"),
    }
    return torch.func.functional_call(base, {f"attention.{k}": w for k, w in weights.items()}, ids)


def main():
    warnings.simplefilter("ignore")
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    torch.manual_seed(0)
    base = Zoo().eval()
    with torch.no_grad():
        for parameter in base.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    ids = torch.randint(20, (4, 6))
    ids[0, 0] = 0
    save_file(base.state_dict(), FOLDER / "base.safetensors")
    expected = {"ids": ids, "base": base(ids).detach()}

    for name, options in ADAPTERS.items():
        config = peft.LoraConfig(**options)
        model = peft.get_peft_model(copy.deepcopy(base), config).eval()
        trained = {k: p for k, p in model.named_parameters() if p.requires_grad}
        with torch.no_grad():
            for parameter in trained.values():
                parameter += 0.2 * torch.randn_like(parameter)
        model.save_pretrained(FOLDER / name)
        (FOLDER / name / "README.md").unlink()
        # PEFT writes the value that the last layer needed. A class of one's own needs it said.
        file = FOLDER / name / "adapter_config.json"
        stored = json.loads(file.read_text()) | {
            "fan_in_fan_out": "turned" in config.target_modules
        }
        file.write_text(json.dumps(stored, indent=2, sort_keys=True) + "\n")

        logits = model(ids)
        same = through_merged_attention(base, model, ids) if name == "attention" else logits
        torch.testing.assert_close(same, logits)
        same.sin().sum().backward()
        expected[f"{name}/logits"] = logits.detach()
        for key, parameter in trained.items():
            own = key.removeprefix("base_model.model.").replace("embedding_", "")
            for part in (".base_layer", ".modules_to_save.default", ".default.weight", ".default"):
                own = own.replace(part, "")
            if parameter.grad is not None:
                expected[f"{name}/gradient/{own}"] = parameter.grad
    save_file({k: v.contiguous() for k, v in expected.items()}, FOLDER / "expected.safetensors")


if __name__ == "__main__":
    main()
