"""What `model.engine: auto` becomes, and why. Nothing heavy is imported unless vLLM is there to choose."""

from qgre.adapters.plugins.extras import installed
from qgre.app.config import Config
from qgre.domain.errors import UserError


def choose_engine(config: Config) -> tuple[str, str]:
    """Never Unsloth: the models that it is tuned for are those on which the embedded engine is faster."""
    if not config.model.fast_inference:
        return "torch", "model.fast_inference is false"
    if not installed("vllm"):
        return "torch", "the fastest for the Llama, Qwen and Gemma families; vLLM, for others, is not installed"
    try:
        return _with_vllm(config)
    except UserError as refusal:
        return "torch", f"vLLM cannot run this. {refusal}"


def _with_vllm(config: Config) -> tuple[str, str]:
    from qgre.adapters.engines.device.support import is_ampere_or_later
    from qgre.adapters.engines.model.plan import plan_model, resolve_device
    from qgre.adapters.engines.native.fit import native_obstacle
    from qgre.adapters.engines.vllm.prepare import prepare

    if (device := resolve_device(config.model.device)).type != "cuda":
        return "torch", "vLLM is faster only on CUDA"
    if not is_ampere_or_later(device):
        return "torch", "on a card before Ampere, vLLM would need a second copy of the model in float32"
    if (obstacle := native_obstacle(config, plan_model(config))) is None:
        return "torch", "the fastest, since its own decoder takes this model"
    prepare(config)
    return "vllm", f"the embedded engine would decode slowly, because {obstacle}"
