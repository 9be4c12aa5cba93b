"""Code runs only when the user names it: never from a checkpoint, and from a model only when trusted."""

import hashlib
import json
import pickle
import shutil
from pathlib import Path

import pytest
from transformers import dynamic_module_utils

from tests.support.commands import Command, checkpoints, cli, training

MODEL_CODE = """
from pathlib import Path
from transformers import Qwen3Config, Qwen3ForCausalLM

Path({marker!r}).touch()

class OwnConfig(Qwen3Config):
    model_type = "own"

class OwnModel(Qwen3ForCausalLM):
    config_class = OwnConfig
"""


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("name", ["learner.adapter", "learner.optimizer", "critic.critic", "skills"])
def test_a_pickle_in_a_checkpoint_is_never_run_though_its_manifest_vouches_for_it(toy, halfway, tmp_path, name):
    marker, folder = tmp_path / "ran", checkpoints(halfway)[-1]
    content, manifest = pickle.dumps(Touches(marker)), json.loads((folder / "manifest.json").read_text())
    next(folder.glob(f"{name}.*")).write_bytes(content)
    entries = manifest["states" if name in manifest["states"] else "tensors"]
    entries[name] = {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert cli(*training(toy, halfway)).status == 2
    if name == "learner.adapter":
        assert cli("eval", halfway).status == cli("export", halfway, tmp_path / "out").status == 2
    assert not marker.exists()


def keep_model_code_here():
    dynamic_module_utils.HF_MODULES_CACHE = str(Path.cwd() / "modules")


def test_a_models_own_code_runs_only_in_a_command_that_is_told_to_trust_it(toy, tmp_path):
    model, marker, run = shutil.copytree(toy / "model", tmp_path / "model"), tmp_path / "ran", tmp_path / "run"
    (model / "own.py").write_text(MODEL_CODE.format(marker=str(marker)))
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}}
    (model / "config.json").write_text(json.dumps(json.loads((model / "config.json").read_text()) | own))
    train, trust = (
        training(toy, run, f"model.path={model}", "training.total_steps=1"),
        "--set=model.trust_remote_code=true",
    )

    def status_and_ran(*arguments):
        marker.unlink(missing_ok=True)
        ended = Command(tmp_path, *arguments, prepare=keep_model_code_here).end()
        assert ended.status == 0 or "trust_remote_code" in ended.output, ended.output
        return ended.status, marker.exists()

    assert status_and_ran(*train) == (2, False)
    assert status_and_ran(*train, trust) == (0, True)
    # The run's recorded config says what its trainer trusted, and that may have been someone else.
    assert status_and_ran("export", run, tmp_path / "out") == (2, False)
    assert status_and_ran("eval", run) == (2, False)
    assert status_and_ran("export", run, tmp_path / "out", trust) == (0, True)
