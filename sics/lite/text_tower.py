"""SigLIP's text tower, on the CPU."""

from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import BaseModel

from sics.io.hub import ModelFiles, reading_model
from sics.io.jsonl import read_json
from sics.lite.backbone import Arithmetic, BackboneSpec, VitConfig, Weights, unit
from sics.lite.onnx_backend import open_transformer

_TOKENIZER_FILE = "tokenizer.json"
_PADDING_ID = 1


class _Towers(BaseModel):
    text_config: VitConfig | None = None


def has_text_tower(files: ModelFiles) -> bool:
    towers = read_json(files.folder / "config.json", _Towers)
    return bool(towers.text_config) and (files.folder / _TOKENIZER_FILE).is_file()


class TextTower:
    def __init__(self, files: ModelFiles, arithmetic: Arithmetic = "rotated int8") -> None:
        from tokenizers import Tokenizer

        config = read_json(files.folder / "config.json", _Towers).text_config
        assert config
        vision = BackboneSpec.read(files, "siglip")
        spec = replace(vision, family="siglip text", config=config, side=0)
        with reading_model(files.folder):
            self._session, weights = open_transformer(spec, arithmetic), Weights(files)
            self._words = partial(weights.rows, "text_model.embeddings.token_embedding.weight")
            self._positions = weights["text_model.embeddings.position_embedding.weight"]
            self._head = weights["text_model.head.weight"], weights["text_model.head.bias"]
        self._tokenizer = Tokenizer.from_file(str(files.folder / _TOKENIZER_FILE))
        # SigLIP was trained on padded text, and reads its last token.
        self._tokenizer.enable_truncation(len(self._positions))
        self._tokenizer.enable_padding(pad_id=_PADDING_ID, length=len(self._positions))

    def knows(self, word: str) -> bool:
        """Whether the word is common enough to be one token, before the end token."""
        return sum(self._tokenizer.encode(word).attention_mask) == 2

    def __call__(self, text: str) -> np.ndarray:
        """The unit embedding of the text's first 63 tokens."""
        embeddings = self._words(self._tokenizer.encode(text).ids) + self._positions
        tokens = self._session.run(None, {"embeddings": embeddings[None]})[0][0]
        return unit(self._head[0] @ tokens[-1] + self._head[1])
