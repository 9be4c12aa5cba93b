"""The studies: each one's tasks, arms and target. Costs are estimates for one H100."""

from benchmarks.learning import arms, carried, padded, verdicts
from benchmarks.learning.arm import Arm
from benchmarks.learning.plan import SMALLEST, Study
from benchmarks.learning.tasks import TEST, TUNING

_RIVALS = {"grpo": arms.GRPO, "maxrl": arms.MAXRL}
_DEFAULTS = {"defaults": arms.DEFAULTS}
_NO_PENALTY = {"no-penalty": Arm({"algorithm.spo.confidence_penalty": 0})}
_EXPLORATION = Arm({"algorithm.spo.exploration_bonus": 2})
_GUIDED = {"guidance.solution_column": "solution"}
_ADAPTIVE = {"training.curriculum": "adaptive"}
_SHORT_AND_SMALL = {"model": SMALLEST, "steps": 48, "evaluate_every": 6}
_SPANS = Study(
    ("hamiltonian", "hypergraph"), {"sequence": arms.SEQUENCE}, _DEFAULTS, verdicts.spans, **_SHORT_AND_SMALL
)

STUDIES = {
    # Where the defaults may be chosen. 6 minutes, and 1 for each candidate.
    "tuning": Study(tuple(TUNING), _RIVALS, _DEFAULTS | _NO_PENALTY, verdicts.outside, evaluate_every=4),
    # 10 minutes. Run it once, after the defaults are settled.
    "outside": Study(tuple(TEST), _RIVALS, _DEFAULTS, verdicts.outside, evaluate_every=4, timed=True),
    # 35 minutes. GRPO's steps are quicker, so it has more of them.
    "gsm8k": Study(
        ("gsm8k",),
        {"grpo": arms.GRPO._replace(rates=(1e-4, 2e-4, 4e-4, 8e-4), steps=960, tuning_steps=40)},
        _DEFAULTS,
        verdicts.gsm8k,
        steps=640,
        evaluate_every=160,
        seeds=(1,),
        settings={
            "training.gradient_accumulation_steps": 4,
            "training.lr_scheduler": "linear",
            "training.save_freq": 80,
            "model.memory_limit_gib": 24,  # enough to keep the KV cache between steps
            "training.reward_workers": 4,
        },
        timed=True,
        pass_at=16,
    ),
    # 3 minutes.
    "spans": _SPANS,
    # 3 minutes.
    "spans-360m": _SPANS._replace(
        tasks=("hypergraph",),
        contenders=_DEFAULTS | {"exploration": _EXPLORATION},
        model="HuggingFaceTB/SmolLM2-360M-Instruct",
    ),
    # 3 minutes.
    "ladder": Study(
        ("ladder",),
        {"flat": arms.FLAT},
        {"adaptive": Arm(_ADAPTIVE)},
        verdicts.ladder,
        steps=176,
        evaluate_every=22,
        measure=verdicts.LADDER_TOP,
    ),
    # 3 minutes.
    "short-ladder": Study(
        ("short-ladder",),
        {"flat": arms.FLAT, "open": arms.OPEN},
        {"tiers": arms.DEFAULTS, "adaptive": Arm(_ADAPTIVE)},
        steps=128,
        evaluate_every=16,
        measure=verdicts.SHORT_LADDER_TOP,
    ),
    # 2 minutes after `spans`, whose runs of the defaults it shares.
    "tree": Study(
        ("hamiltonian",),
        _DEFAULTS,
        {"tree": Arm(arms.TREE), "adaptive": Arm(arms.TREE | _ADAPTIVE)},
        verdicts.tree,
        **_SHORT_AND_SMALL,
    ),
    # 11 minutes. 10.2 GiB are 11 GB.
    "wordings": Study(
        ("worded",),
        {},
        _DEFAULTS | {"exploration": _EXPLORATION._replace(steps=256)},
        verdicts.wordings,
        model="HuggingFaceTB/SmolLM2-1.7B-Instruct",
        steps=128,
        evaluate_every=32,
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
