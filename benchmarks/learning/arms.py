"""The study's tasks and arms. All arms share the model, prompts, grader, LoRA and number of completions."""

from typing import Any

from qgre.adapters.tasks.hamiltonian import problems as mechanics
from qgre.adapters.tasks.hypergraph import problems as hypergraphs

COMPLETIONS_A_STEP = 64
GROUP = 8
SKILLS = {
    "freefall": [],
    "spring": ["freefall"],
    "constant_force": ["spring"],
    "two_springs": ["spring"],
    "duffing": ["spring"],
    "gravity_spring": ["spring"],
    "damped_spring": ["spring"],
    "driven_oscillator": ["gravity_spring", "damped_spring"],
}
"""Eight families and their prerequisites. The system prompt works through the first two."""
FAMILY_COLUMN = {"hamiltonian": "system", "hypergraph": "difficulty"}
MAX_TOKENS = {"hamiltonian": 144, "hypergraph": 224}


def rows(task: str, split: str) -> list[dict[str, Any]]:
    if task == "hypergraph":
        return hypergraphs.SPLITS[split]()
    return [row for row in mechanics.SPLITS[split]() if row["system"] in SKILLS]


def base(task: str, model: str) -> dict[str, Any]:
    return {
        "reward": task,
        "model": {"path": model, "lora_rank": 16, "lora_alpha": 32},
        "data": {"system_prompt_column": "system_prompt", "train_batch_size": COMPLETIONS_A_STEP},
        "generation": {"max_tokens": MAX_TOKENS[task]},
        "training": {"warmup_steps": 2, "lr_scheduler": "constant", "save_freq": 0, "reward_workers": 2},
    }


def arms(task: str) -> dict[str, list[str]]:
    """Each arm as `--set` overrides."""
    scalar = [f"reward=benchmarks.learning.rewards:{task}_scalar"]
    family = ["algorithm.spo.baseline=family", f"algorithm.spo.family_column={FAMILY_COLUMN[task]}"]
    family += ["algorithm.spo.aspiration_beta=0"]
    plain = {
        "grpo": [*scalar, "algorithm.mode=grpo", f"data.train_batch_size={COMPLETIONS_A_STEP // GROUP}"],
        "spo": scalar,
        "spans": [],
        "family": family,
    }
    if task != "hamiltonian":  # the tree and the hints are that task's own
        return plain
    tree = ["tutorial.enabled=true"] + [
        f"tutorial.skill_tree.{skill}={{match_metadata: {{system: {skill}}}, prerequisites: {needs}}}"
        for skill, needs in SKILLS.items()
    ]
    entropy = ["egrs.enabled=true"]
    hints = ["egrs.hint_extractor=hamiltonian"]
    return plain | {
        "curriculum": [*family, *tree],
        "entropy": [*family, *tree, *entropy],
        "hints": [*family, *tree, *entropy, *hints],
        "transfer": [*family, *tree, *entropy, *hints, "egrs.hint_transfer=1"],
    }
