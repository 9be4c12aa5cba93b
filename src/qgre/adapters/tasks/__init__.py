"""The built-in tasks.

Each is a package with `reward.py` (its `reward` function), `problems.py` (its `SPLITS`, which map a name to a function
that returns rows) and `starter.yaml` (what `qgre init` writes). Data is named `task:<task>/<split>` in a config.
"""

from pathlib import Path

DEMO = Path(__file__).parent / "hamiltonian" / "demo.yaml"
TASKS = ("hamiltonian", "math", "hypergraph")
