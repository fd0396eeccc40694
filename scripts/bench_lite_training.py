"""Peak memory of `sics train lite` on many pairs, each with its own generated image.

The encoders are random and have one layer, so that the run is short. Their features have the real
size. From the repository's root: python -m scripts.bench_lite_training [KEY=VALUE ...]
"""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import transformers

from scripts.bench_memory import write_examples
from scripts.usage import measure
from tests.tiny import ENCODER


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=9_000)
    options, settings = parser.parse_known_args()
    with TemporaryDirectory() as scratch:
        encoder, localiser, data = (
            Path(scratch, name) for name in ("encoder", "localiser", "data")
        )
        config = transformers.SiglipVisionConfig(**ENCODER | {"hidden_size": 768})
        transformers.SiglipVisionModel(config).save_pretrained(encoder)
        transformers.SiglipImageProcessor().save_pretrained(encoder)
        small = transformers.Dinov2Config(
            hidden_size=32, num_hidden_layers=1, num_attention_heads=2
        )
        transformers.Dinov2Model(small).save_pretrained(localiser)
        transformers.BitImageProcessor().save_pretrained(localiser)
        write_examples(options.pairs, data)
        settings += [f"encoder={encoder}", f"finder={localiser}", f"data={data}"]
        environment = os.environ | {"SICS_CACHE": scratch, "CUDA_VISIBLE_DEVICES": ""}
        usage = measure("train", "lite", *settings, f"output_dir={data}/judge", env=environment)
    print(f"{options.pairs:,} pairs: {usage}")


if __name__ == "__main__":
    main()
