"""Sampling from an engine, and comparing what its ports say of the same tokens."""

from statistics import fmean

from msgspec.structs import replace

from qgre.domain.frame import AlignedLossFrame
from tests.contracts.witness import read


def sample(subject, sampling=None, seed=1):
    """Frames whose advantages alternate in sign."""
    completions = subject.engine.sampler.generate(subject.contexts, sampling or subject.sampling, seed)
    frames = []
    for index, (context, completion) in enumerate(zip(subject.contexts, completions, strict=True)):
        ids = completion.token_ids
        advantages = ((-1.0) ** index,) * len(ids)
        frame = AlignedLossFrame(context + ids[:-1], len(context) - 1, ids, completion.logprobs, advantages)
        frames.append(replace(frame, weight=1 / len(ids), kept=completion.kept))
    return frames


def drawn(frames):
    return [value for frame in frames for value in frame.sampler_logprobs]


def distance(ours, theirs):
    return fmean(abs(one - other) for one, other in zip(ours, theirs, strict=True))


def gap(engine, frames):
    """Between the sampler that drew the frames and the learner as it is now."""
    return distance(read(engine, frames), drawn(frames))
