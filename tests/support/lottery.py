"""A reward with the Hamiltonian task's qualities, which a tiny random model passes more often than not."""

from zlib import crc32

from qgre import RewardResult

QUALITIES = ("q_kinetic", "q_potential", "q_hamiltonian", "q_dqdt", "q_dpdt", "q_consistency")


def reward(completion, metadata):
    """Each quality owns a slice of the text, and passes by a hash of all of it: there is always a gradient."""
    edges = [len(completion) * index // len(QUALITIES) for index in range(len(QUALITIES) + 1)]
    scores = {name: float(crc32(completion.encode()) // 10**index % 10 < 7) for index, name in enumerate(QUALITIES)}
    spans = {name: [(edges[i], edges[i + 1])] for i, name in enumerate(QUALITIES) if edges[i] < edges[i + 1]}
    return RewardResult(sum(scores.values()) / len(scores), scores, spans)
