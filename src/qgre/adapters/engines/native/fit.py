"""Whether the embedded engine's fast decoder would take a model, found out without loading it."""

from qgre.adapters.engines.model.lora_model import meta_model
from qgre.adapters.engines.model.plan import ModelPlan
from qgre.adapters.engines.native.support import obstacle
from qgre.app.config import Config


def native_obstacle(config: Config, plan: ModelPlan) -> str | None:
    return obstacle(meta_model(config, plan))
