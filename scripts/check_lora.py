"""Check that adapters go both ways between thaw and PEFT, and give the same logits.

Usage: check_lora.py EXPORT_LORA EXPORTS, where EXPORTS is what tests/reference/exported.py wrote.
"""

import copy
import json
import subprocess
import sys
import tempfile
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from safetensors.torch import load_file, save_file

FIXTURES = Path(__file__).absolute().parent.parent / "tests" / "fixtures" / "models"
AUTO_CLASSES = {
    "CAUSAL_LM": transformers.AutoModelForCausalLM,
    "SEQ_CLS": transformers.AutoModelForSequenceClassification,
    "": transformers.AutoModelForImageClassification,
}


@dataclass(frozen=True)
class Case:
    """A model, thaw's job for export_lora, and PEFT's options."""

    model: str
    task_type: str
    ours: dict[str, Any]
    theirs: dict[str, Any]
    loading: dict[str, Any] = field(default_factory=dict)


CASES = [
    Case("gpt2", "CAUSAL_LM", {"add": "**.wpe, **.h.*"}, {"target_modules": "all-linear"}),
    Case(
        "gpt2",
        "CAUSAL_LM",
        {"add": "**.c_attn, **.attn.c_proj", "dora": True, "whole": "**.wte, lm_head"},
        {"target_modules": ["c_attn", "c_proj"], "use_dora": True},
    ),
    Case(
        "llama",
        "CAUSAL_LM",
        {"add": "**.embed_tokens, **.q_proj, **.v_proj, lm_head", "narrow": "**.layers.1"},
        {"target_modules": ["embed_tokens", "q_proj", "lm_head"], "rank_pattern": {"q_proj": 2}},
    ),
    Case(
        "gpt2",
        "CAUSAL_LM",
        {"add": "**.mlp"},
        {"target_modules": ["wte", "lm_head"]},
        loading={"merges": False},  # They are tied.
    ),
    Case(
        "resnet",
        "",
        {"add": "resnet", "dora": True, "whole": "classifier"},
        {"target_modules": ["convolution"], "modules_to_save": ["normalization", "classifier"]},
    ),
    Case("bert", "SEQ_CLS", {"add": "bert.encoder", "whole": "classifier"}, {}),
    *(
        Case(
            name,
            "SEQ_CLS",
            {"add": "**.word_embeddings, encoder", "whole": "pooler, head"},
            {"target_modules": r".*\.layer\.\d\..*(query|q_lin|lin1|dense)", "use_rslora": True},
        )
        for name in ("tiny-bert", "tiny-xlm-roberta", "tiny-distilbert")
    ),
]


def run_thaw(program: str, **job: object) -> None:
    subprocess.run([program], input=json.dumps(job, default=str), text=True, check=True)


def make_inputs(case: Case) -> dict[str, torch.Tensor]:
    if not case.task_type:
        return {"pixel_values": torch.randn(3, 3, 32, 32)}
    mask = (torch.arange(9) < torch.tensor([[9], [4], [6]])).long()
    return {"input_ids": torch.randint(3, 50, mask.shape), "attention_mask": mask}


def load_base(case: Case, exports: Path, work: Path, program: str) -> tuple[Any, Path]:
    """The model in transformers, and the folder from which thaw loads the same."""
    auto_class = AUTO_CLASSES[case.task_type]
    if (FIXTURES / case.model).exists():
        model = auto_class.from_pretrained(FIXTURES / case.model, num_labels=3)
        model.save_pretrained(work / "model")
        return model.eval(), work / "model"
    folder = exports / case.model
    run_thaw(program, model=folder, inputs=work / "inputs.safetensors", out=work)
    model = auto_class.from_config(transformers.AutoConfig.from_pretrained(folder))
    model.load_state_dict(load_file(work / "base.safetensors"), strict=False)
    return model.eval(), folder


def check(case: Case, exports: Path, work: Path, program: str) -> None:
    inputs = make_inputs(case)
    save_file(inputs, work / "inputs.safetensors")
    base, folder = load_base(case, exports, work, program)

    def logits_of(model: Any) -> torch.Tensor:
        logits: torch.Tensor = model.eval()(**inputs).logits
        return logits

    def compare(job: dict[str, Any], theirs: torch.Tensor | None) -> None:
        common = {"model": folder, "inputs": work / "inputs.safetensors", "out": work}
        run_thaw(program, task_type=case.task_type, **common, **job)
        loaded = logits_of(peft.PeftModel.from_pretrained(copy.deepcopy(base), work / "adapter"))
        real = inputs["attention_mask"].bool() if loaded.dim() == 3 else slice(None)
        assert (loaded - logits_of(base))[real].abs().max() > 1e-3, "the adapter does nothing"
        for logits in [*load_file(work / "logits.safetensors").values(), theirs]:
            if logits is not None:
                torch.testing.assert_close(logits[real], loaded[real], atol=2e-5, rtol=2e-5)

    compare(case.ours, None)
    config = peft.LoraConfig(task_type=case.task_type or None, r=4, lora_alpha=7, **case.theirs)
    model = peft.get_peft_model(copy.deepcopy(base), config)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(work / "theirs")
    compare({"load": work / "theirs", **case.loading}, logits_of(model))
    print(f"{case.model}: thaw's adapter and PEFT's give the same logits on both sides")


def main() -> None:
    program, exports = sys.argv[1:]
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    warnings.simplefilter("ignore")
    warnings.filterwarnings("error", message=".*missing adapter keys")
    torch.manual_seed(0)
    for case in CASES:
        with tempfile.TemporaryDirectory() as work, torch.no_grad():
            check(case, Path(exports), Path(work), program)


if __name__ == "__main__":
    main()
