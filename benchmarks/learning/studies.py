"""The studies: each one's tasks, arms and target. Costs are estimates for one H200."""

from benchmarks.learning import arms, carried, padded, verdicts
from benchmarks.learning.arm import Arm
from benchmarks.learning.candidates import BRANCHES, HOLD_ENTROPY
from benchmarks.learning.plan import SMALLEST, Study
from benchmarks.learning.tasks import TEST, TUNING

_RIVALS = {"grpo": arms.GRPO, "maxrl": arms.MAXRL}
_DEFAULTS = {"defaults": arms.DEFAULTS}
_NO_PENALTY = {"no-penalty": Arm({"algorithm.spo.confidence_penalty": 0})}
_GUIDED = {"guidance.solution_column": "solution"}
_ADAPTIVE = {"training.curriculum": "adaptive"}
_SHORT_AND_SMALL = {"model": SMALLEST, "steps": 48, "evaluate_every": 6}

STUDIES = {
    # Where the defaults may be chosen. 6 minutes, and 1 for each candidate.
    "tuning": Study(tuple(TUNING), _RIVALS, _DEFAULTS | _NO_PENALTY, verdicts.outside, evaluate_every=4),
    # 10 minutes. Run it once, after the defaults are settled.
    "outside": Study(tuple(TEST), _RIVALS, _DEFAULTS, verdicts.outside, evaluate_every=4, timed=True),
    # 22 minutes, and 7 for the candidate. The target allows --budget 1190, which takes 68.
    "gsm8k": Study(
        ("gsm8k",),
        {"grpo": arms.GRPO._replace(rates=(5e-5, 1.5e-4, 4e-4), tuning_steps=64)},
        _DEFAULTS | HOLD_ENTROPY,
        verdicts.gsm8k,
        steps=100_000,
        evaluate_every=64,
        seeds=(1,),
        settings={"model.memory_limit_gib": 16, "training.reward_workers": 4},
        budget=420,
        pass_at=16,
    ),
    # 6 minutes, and 3 for the candidate.
    "spans": Study(
        ("hamiltonian", "hypergraph"),
        {"sequence": arms.SEQUENCE},
        _DEFAULTS | BRANCHES,
        verdicts.spans,
        **_SHORT_AND_SMALL,
    ),
    # 3 minutes.
    "ladder": Study(
        ("ladder",),
        {"flat": arms.FLAT},
        {"tiers": arms.DEFAULTS, "adaptive": Arm(_ADAPTIVE)},
        verdicts.ladder,
        steps=128,
        evaluate_every=16,
        measure=verdicts.LADDER_TOP,
    ),
    # 2 minutes after `spans`, whose runs of the defaults it shares.
    "tree": Study(
        ("hamiltonian",),
        _DEFAULTS,
        {"tree": Arm(arms.TREE), "adaptive": Arm(arms.TREE | _ADAPTIVE)},
        verdicts.tree,
        **_SHORT_AND_SMALL,
    ),
    # 8 minutes. 10.2 GiB are 11 GB.
    "wordings": Study(
        ("worded",),
        {},
        _DEFAULTS,
        verdicts.wordings,
        model="HuggingFaceTB/SmolLM2-1.7B-Instruct",
        steps=128,
        evaluate_every=16,
        measure="perfect",
        settings={"model.load_in_4bit": True, "model.memory_limit_gib": 10.2},
    ),
    # 6 minutes. With no reward at all, GRPO's rate and group cannot be chosen.
    "guidance": Study(
        ("wall",),
        _DEFAULTS | {"grpo": Arm(arms.GRPO.settings), "supervised": arms.SUPERVISED},
        {"guidance": Arm(_GUIDED), "no-transfer": Arm(_GUIDED | {"guidance.transfer": 0})},
        verdicts.guidance,
        model=SMALLEST,
        steps=64,
        evaluate_every=16,
        measure="perfect",
    ),
    # 5 minutes.
    "options": Study(
        ("hamiltonian",),
        _DEFAULTS | {"grpo": Arm(arms.GRPO.settings, rates=(2.5e-4,))},
        arms.OPTIONS,
        verdicts.options,
        seeds=(1,),
        **_SHORT_AND_SMALL,
    ),
    "carried": carried.STUDY,
    "padded": padded.STUDY,
}
