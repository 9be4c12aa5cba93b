"""The study's arms. On one task they share the model, prompts, grader, LoRA and number of completions."""

from typing import Any

from benchmarks.learning.tasks import SKILLS, TASKS

COMPLETIONS_A_STEP = 64
GROUP = 8


def base(task: str, model: str) -> dict[str, Any]:
    return {
        "reward": TASKS[task].grader,
        "model": {"path": model, "lora_rank": 16, "lora_alpha": 32},
        "data": {"train_batch_size": COMPLETIONS_A_STEP},
        "generation": {"max_tokens": TASKS[task].max_tokens},
        "training": {"warmup_steps": 2, "lr_scheduler": "constant", "save_freq": 0, "reward_workers": 2},
    }


def arms(task: str) -> dict[str, list[str]]:
    """Each of the task's arms, as `--set` overrides."""
    scalar = [f"reward=benchmarks.learning.rewards:{TASKS[task].grader}_scalar"]
    grpo = [*scalar, "algorithm.mode=grpo", f"data.train_batch_size={COMPLETIONS_A_STEP // GROUP}"]
    family = [
        "algorithm.spo.baseline=family",
        f"algorithm.spo.family_column={TASKS[task].family_column}",
        "algorithm.spo.aspiration_beta=0",
    ]
    if task == "padded":
        return _with_length_shaping({"grpo": grpo, "family": family})
    plain = {"grpo": grpo, "spo": scalar, "spans": [], "family": family}
    return plain | _with_curriculum(family) if task == "hamiltonian" else plain


def _with_length_shaping(plain: dict[str, list[str]]) -> dict[str, list[str]]:
    return plain | {
        f"{arm}+{shaping}": [*overrides, f"algorithm.length_shaping={shaping}"]
        for arm, overrides in plain.items()
        for shaping in ("brevity_bonus", "gr3")
    }


def _with_curriculum(overrides: list[str]) -> dict[str, list[str]]:
    """Each arm adds to the one before."""
    tree = [
        f"tutorial.skill_tree.{skill}={{match_metadata: {{system: {skill}}}, prerequisites: {needs}}}"
        for skill, needs in SKILLS.items()
    ]
    curriculum = [*overrides, "tutorial.enabled=true", *tree]
    entropy = [*curriculum, "egrs.enabled=true"]
    hints = [*entropy, "egrs.hint_extractor=hamiltonian"]
    return {"curriculum": curriculum, "entropy": entropy, "hints": hints, "transfer": [*hints, "egrs.hint_transfer=1"]}
