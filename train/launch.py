"""The nodes and processes of a training run, and how DeepSpeed shards the model over them."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, Literal

from pydantic import BaseModel

from sics.errors import InputError
from sics.io.jsonl import read_json
from sics.io.yaml_config import find_config
from sics.runtime.extras import install_command
from sics.runtime.ranks import check_processes
from sics.runtime.torchrun import Nodes, rank_environment, start_ranks, torchrun_flags

# The recipe sets these, whatever a DeepSpeed file says.
_FROM_RECIPE = {
    "train_batch_size": "auto",
    "train_micro_batch_size_per_gpu": "auto",
    "gradient_accumulation_steps": "auto",
    "gradient_clipping": "auto",
    "bf16": {"enabled": "auto"},
    "fp16": {"enabled": False},
}
# By default, DeepSpeed sums the gradients of a bf16 model in bf16, over passes and over ranks.
_FP32_SUMS = {"data_types": {"grad_accum_dtype": "fp32"}, "communication_data_type": "fp32"}
# After SIGTERM the ranks need time to finish their step and save a checkpoint.
_STOP_TIMEOUT = "TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "600"
_TORCHRUN_PORT = 29500


class _Offload(BaseModel, extra="allow"):
    device: str = "none"


class _Zero(BaseModel, extra="allow"):
    stage: Literal[0, 1, 2, 3]
    offload_param: _Offload | None = None
    offload_optimizer: _Offload | None = None


class DeepSpeedConfig(BaseModel, extra="allow"):
    zero_optimization: _Zero

    @property
    def stage(self) -> int:
        return self.zero_optimization.stage

    def offloads(self, part: Literal["param", "optimizer"]) -> bool:
        offload = getattr(self.zero_optimization, f"offload_{part}")
        return offload is not None and offload.device != "none"

    def settings(self) -> dict[str, Any]:
        from_file = self.model_dump(exclude_unset=True, exclude={"optimizer", "scheduler"})
        # In fp32, stage 0 refuses to start, and stage 1 takes another optimiser.
        sums = _FP32_SUMS if self.stage >= 2 else {}
        return {"zero_force_ds_cpu_optimizer": False, **sums, **from_file, **_FROM_RECIPE}


def read_deepspeed(name: str | None) -> DeepSpeedConfig | None:
    """Read a shipped or a user's DeepSpeed config. The default is `accelerate launch`'s, if any."""
    if name is not None:
        return read_json(find_config(name, "DeepSpeed config", "deepspeed"), DeepSpeedConfig)
    if os.getenv("ACCELERATE_USE_DEEPSPEED", "").lower() == "true":
        from accelerate import DeepSpeedPlugin

        return DeepSpeedConfig.model_validate(DeepSpeedPlugin().deepspeed_config)
    return None


@dataclass(frozen=True)
class LaunchConfig:
    processes: int = 1
    """The number per node."""
    deepspeed: str | None = None
    nodes: int = 1
    node_rank: int = 0
    main_address: str | None = None

    def __post_init__(self) -> None:
        if self.node_rank >= self.nodes:
            raise InputError(f"--node-rank counts from 0, so it must be below {self.nodes}.")
        host, _, port = (self.main_address or "").rpartition(":")
        valid = host and port.isdecimal() and 0 < int(port) < 2**16
        if (self.nodes > 1 or self.main_address) and not valid:
            raise InputError("every node needs --main-address HOST:PORT, a free port on node 0.")

    @property
    def total(self) -> int:
        return self.processes * self.nodes

    @property
    def needs_launcher(self) -> bool:
        return self.total > 1 or self.deepspeed is not None

    def check_machine(self) -> None:
        check_processes(self.processes)
        if self.deepspeed and not find_spec("deepspeed"):
            raise InputError(f"DeepSpeed is not installed. Run: {install_command('deepspeed')}")

    def command(self, words: Sequence[str]) -> str:
        """What `launch` does, as a shell command. `words` are the arguments of `sics train`."""
        if not self.needs_launcher:
            return shlex.join(["sics", "train", *words])
        nodes = self._nodes(_TORCHRUN_PORT)
        settings = [f"{name}={value}" for name, value in rank_environment(nodes.host).items()]
        flags = torchrun_flags(self.processes, nodes)
        return shlex.join([*settings, "torchrun", *flags, *self._train(words)])

    def launch(self, words: Sequence[str]) -> int:
        """Run this node's ranks until they exit, and return their exit status."""
        os.environ.setdefault(*_STOP_TIMEOUT)
        return start_ranks(self._train(words), self.processes, self._nodes())

    def _train(self, words: Sequence[str]) -> list[str]:
        return ["train", *([f"--deepspeed={self.deepspeed}"] if self.deepspeed else []), *words]

    def _nodes(self, own_port: int = 0) -> Nodes:
        """One node always stays on loopback, even if a Slurm script gives its address."""
        if self.nodes == 1:
            return Nodes(port=own_port)
        host, _, port = str(self.main_address).rpartition(":")
        return Nodes(self.nodes, self.node_rank, host, int(port))
