"""examples/everything, shrunk until a step takes milliseconds and ten of them move the whole curriculum.

`python -m tests.support.toy FOLDER` writes it. Every path in its config is relative to that folder.
"""

import json
import shutil
import sys
from pathlib import Path

import yaml

from tests.support import lottery
from tests.support.tiny import tiny_model

EVERYTHING = Path(__file__).parents[2] / "examples/everything/config.yaml"
STEPS = 10

_SYSTEMS = {"freefall": 1, "spring": 1, "pendulum": 1, "morse": 2}
_QUICKLY_MASTERED = {
    "mastery_window": 3,
    "mastery_threshold": 0.6,
    "regression_threshold": 0.5,
    "learnability_threshold": 0.25,
}
_CHANGES = {
    "model": {"path": "model", "device": "cpu", "lora_rank": 2, "lora_alpha": 4},
    "data": {
        "train_files": ["train.jsonl"],
        "eval_files": ["heldout.jsonl"],
        "system_prompt_column": None,
        "train_batch_size": 3,
        "tier_order": ["tier1", "tier2"],
        "tier_advance_quality_phase": 2,
    },
    # Many stop tokens, so that completions differ in length.
    "generation": {"max_tokens": 10, "stop_token_ids": list(range(2, 20))},
    "algorithm": {
        "spo": {"baseline": "prompt", "aspiration_beta": 0.5, "baseline_prior": 0.1},  # so that a success surprises
        "min_completion_tokens": 2,
        "label_segmenter": {
            "default_region": "THINK",
            "patterns": [{"pattern": "[a-m]", "region": "STEP_1"}, {"pattern": "[n-z]", "region": "FORMAT"}],
        },
    },
    "training": {
        "total_steps": STEPS,
        "seed": 16,  # under which a phase opens, and a lesson is rehearsed, in each half of the run
        "lr": 0.003,
        "save_freq": 2,
        "eval_freq": 5,
        "quality_window_size": 4,
        "attention_log_freq": 2,
        "reward_workers": 1,
    },
    "tutorial": {
        "skill_tree": {
            "freefall": {"match_metadata": {"system": "freefall"}, **_QUICKLY_MASTERED},
            "spring": {"match_metadata": {"system": "spring"}, "prerequisites": ["freefall"], **_QUICKLY_MASTERED},
        }
    },
    "logging": {"output_dir": "run", "metrics": ["console"], "log_freq": 1, "grad_log_freq": 2},
}


def rows(numbers):
    gold = {"coordinates": "x", "T_expr": "p**2/2", "V_expr": "x", "H_expr": "p**2/2 + x", "dqdt": "p", "dpdt": "-1"}
    return [
        {"prompt": f"A {system} of mass {number}", "system": system, "difficulty": f"tier{tier}", **gold}
        for number in numbers
        for system, tier in _SYSTEMS.items()
    ]


def write_rows(path, content):
    path.write_text("".join(json.dumps(row) + "\n" for row in content))
    return path


def toy_project(folder, **architecture):
    folder = Path(folder)
    tiny_model(folder / "model", **architecture)
    shutil.copyfile(lottery.__file__, folder / "lottery.py")
    write_rows(folder / "train.jsonl", rows(range(3)))
    write_rows(folder / "heldout.jsonl", rows([9]))
    config = yaml.safe_load(EVERYTHING.read_text()) | {"reward": "lottery.py:reward"}
    changed = {section: config[section] | keys for section, keys in _CHANGES.items()}
    (folder / "config.yaml").write_text(yaml.safe_dump(config | changed, sort_keys=False, default_flow_style=None))
    return folder


if __name__ == "__main__":
    toy_project(sys.argv[1])
