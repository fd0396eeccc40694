"""The models that metrics need besides the judge, and their checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sics.errors import InputError
from sics.extras import require
from sics.hub import fetch_file, fetch_model
from sics.judges.base import Judge
from sics.judges.loading import BASELINES

from .suites.base import Encoder


@dataclass(frozen=True)
class Checkpoints:
    clip: str = BASELINES["clip"]
    dino: str = BASELINES["dino"]
    hps: str = "xswu/HPSv2/HPS_v2.1_compressed.pt"
    hps_architecture: str = "ViT-H-14"

    def find(self, encoder: Encoder, device: str | None) -> Callable[[], Judge]:
        """Fetches the files now, so that no scoring starts without them. They load when called."""
        flag = encoder.name.lower().partition("_")[0]
        try:
            return self._find(encoder, getattr(self, flag), device)
        except InputError as error:
            raise InputError(
                f"{encoder.value} cannot be computed: {error}",
                remedy=f"Name a checkpoint with --{flag}, or choose other --metrics.",
            ) from error

    def _find(self, encoder: Encoder, name: str, device: str | None) -> Callable[[], Judge]:
        require("bench" if encoder is Encoder.HPS else "local")
        from sics.judges.captions import ClipText, Hps
        from sics.judges.embedding import EmbeddingJudge

        if encoder is Encoder.HPS:
            return partial(Hps, fetch_file(name), self.hps_architecture, device)
        files = fetch_model(name if Path(name).is_dir() else BASELINES.get(name, name))
        return partial(
            ClipText if encoder is Encoder.CLIP_T else EmbeddingJudge, name, files, device
        )
