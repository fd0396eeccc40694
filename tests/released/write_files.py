"""Writes an archive of what the installed release stores for its users, on very small models.

Run it in a checkout of a release: python -m tests.released.write_files files-N.tar.xz
Every path inside is relative, and the models are in a hub cache, so the files work anywhere.
"""

import os
import shutil
import sys
import tarfile
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

REVISION = "1" * 40
RECIPE = {
    "model": "tiny/smolvlm",
    "data": "data",
    "max_steps": 4,
    "save_steps": 2,
    "eval_steps": 4,
    "learning_rate": 0.02,
    "warmup_steps": 0,
    "lora_rank": 2,
    "lite_pairs": 0,
    "precision": "fp32",
}
LITE = {"encoder": "tiny/siglip", "finder": "tiny/dinov2", "data": "data", "directions": 2}


def save_models(hub):
    import transformers as hf

    from tests import tiny

    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    with patch.dict(tiny.TEXT, small), patch.dict(tiny.ENCODER, small):
        tiny.save_smolvlm(tiny._cached(hub, RECIPE["model"], REVISION))
        folder = tiny._cached(hub, LITE["encoder"], REVISION)
        config = hf.SiglipVisionConfig(**tiny.ENCODER, image_size=64, patch_size=8)
        hf.SiglipVisionModel(config).save_pretrained(folder)
        hf.SiglipImageProcessor().save_pretrained(folder)
    folder = tiny._cached(hub, LITE["finder"], REVISION)
    config = hf.Dinov2Config(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=2, image_size=56
    )
    hf.Dinov2Model(config).save_pretrained(folder)
    hf.BitImageProcessor().save_pretrained(folder)


def write_files():
    import sics
    from sics.data_prep.sft.build import build_dataset
    from sics.lite.config import load_lite_config
    from sics.recipe import load_recipe
    from sics.scoring.score_files import write_scores
    from sics.train.lite.train import train_lite
    from sics.train.train import train_judge
    from sics.train.validation import Validator
    from tests.helpers import pair_rows, write_rows

    save_models(Path("hub"))
    pairs = write_rows(Path("pairs.jsonl"), pair_rows(Path(), subjects=4, each=2))
    build_dataset(pairs, Path("data"))
    train_judge(load_recipe("smolvlm-cpu", RECIPE | {"output_dir": "vlm"}))
    with patch.object(Validator, "measure", side_effect=EOFError), suppress(EOFError):
        train_judge(load_recipe("smolvlm-cpu", RECIPE | {"output_dir": "stopped"}))
    train_lite(load_lite_config(LITE | {"output_dir": "student"}))
    for name in ("vlm", "student", LITE["finder"]):
        scores = sics.score_pairs(sics.load_judge(name), pairs)
        write_scores(Path("scores", f"{Path(name).name}.jsonl"), scores)
    shutil.rmtree("stopped/checkpoints/.partial", ignore_errors=True)


if __name__ == "__main__":
    archive = Path(sys.argv[1]).absolute()
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": "hub", "SICS_CACHE": "cache"}
    with TemporaryDirectory() as folder, chdir(folder):
        write_files()
        with tarfile.open(archive, "w:xz") as tar:
            tar.add(".")
