"""The slow, obvious way: one unpadded sequence at a time through transformers and PEFT in fp32, with all logits."""

import torch
from msgspec.structs import replace
from transformers import (
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from qgre.adapters.engines.model.lora_model import load_model


def twin(config, learner):
    """A separately loaded model with the learner's adapter."""
    model = load_model(replace(config, model=replace(config.model, dtype="float32")))
    model.load_adapter_bytes(learner.dump()["adapter"])
    return model


def logits_for(model, frame):
    return model.peft(input_ids=torch.tensor([frame.input_ids], device=model.device)).logits[0, frame.start :].float()


def warped(logits, sampling):
    warpers = [TemperatureLogitsWarper(float(sampling.temperature))]
    warpers += [TopKLogitsWarper(sampling.top_k)] if sampling.top_k else []
    warpers += [TopPLogitsWarper(sampling.top_p)] if sampling.top_p < 1 else []
    warpers += [MinPLogitsWarper(sampling.min_p)] if sampling.min_p else []
    for warper in warpers:
        logits = warper(None, logits)
    return logits


def penalised(logits, frame, penalty):
    ids = torch.tensor([frame.input_ids], device=logits.device)
    processor = RepetitionPenaltyLogitsProcessor(penalty)
    # An id that stood twice would get its gradient twice.
    pasts = (ids[:, : frame.start + i + 1].unique(dim=1) for i in range(len(logits)))
    return torch.cat([processor(past, row[None].clone()) for past, row in zip(pasts, logits, strict=True)])


def logprobs_and_entropy(logits, frame, sampling):
    """Over the sampler's kept sets where it stored them; the target always belongs."""
    targets = torch.tensor(frame.targets, device=logits.device)[:, None]
    if sampling.repetition_penalty != 1:
        logits = penalised(logits, frame, sampling.repetition_penalty)
    if frame.kept is None:
        kept = warped(logits.detach(), sampling).isfinite().scatter(1, targets, True)
    else:
        kept = torch.zeros_like(logits, dtype=torch.bool).scatter(
            1, frame.kept.where(frame.kept >= 0, targets).long(), True
        )
    scaled = logits / sampling.temperature
    logprobs = scaled.masked_fill(~kept, -torch.inf).log_softmax(-1).gather(1, targets)[:, 0]
    return logprobs, torch.distributions.Categorical(logits=scaled).entropy()


def backward(model, frames, sampling):
    """The first update's loss: the corrected policy gradient, and the entropy bonus."""
    for frame in frames:
        logprobs, entropy = logprobs_and_entropy(logits_for(model, frame), frame, sampling)
        correction = (logprobs.detach() - logprobs.new_tensor(frame.sampler_logprobs)).exp().clamp(max=2)
        gain = correction * logprobs.new_tensor(frame.advantages) * logprobs
        if frame.entropy_bonus:
            gain = gain + logprobs.new_tensor(frame.entropy_bonus) * entropy
        (-frame.weight * gain.sum()).backward()
