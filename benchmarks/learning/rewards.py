"""The built-in graders as the study's scalar arms see them."""

from typing import Any

from qgre.adapters.tasks.hamiltonian.reward import reward as hamiltonian
from qgre.adapters.tasks.hypergraph.reward import reward as hypergraph

GRADERS = {"hamiltonian": hamiltonian, "hypergraph": hypergraph}


def hamiltonian_scalar(completion: str, metadata: dict[str, Any]) -> float:
    return hamiltonian(completion, metadata).reward


def hamiltonian_perfect(completion: str, metadata: dict[str, Any]) -> float:
    return float(hamiltonian(completion, metadata).reward == 1)
