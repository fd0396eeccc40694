"""A batch as one row, in which the rubric and each reference are read once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from sics.vlm.inputs import Batch

from .batches import NO_LOSS, Collator, tokenize
from .examples import Item


@dataclass(frozen=True)
class Packer(Collator):
    """A token keeps its position, and sees only what precedes it in its own example. So the loss
    is that of the examples side by side."""

    model: Any

    def _rows(self, items: Sequence[Item]) -> Batch:
        inputs, ids, labels, images, positions, digit_places = self.inputs, [], [], [], [], []
        placed: dict[object, range] = {}
        seen: list[tuple[range, list[int]]] = []
        for number, item in enumerate(items):
            tokens, keys = tokenize(item, inputs), self.data.fingerprints(item)
            encoded = [self.features[key] for key in keys]
            whole = inputs.expand(tokens.ids, encoded)
            own_positions = inputs.positions(self.model, whole, encoded)
            # A part runs from one image to the next. The last holds the reply, and is not shared.
            cuts = [place for place, token in enumerate(tokens.ids) if token == inputs.image_id]
            before: list[int] = []
            for part, (start, end) in enumerate(zip([0, *cuts], [*cuts, None], strict=True)):
                key = number if end is None else (*tokens.ids[:end], *keys[:part])
                if key not in placed:
                    shown = encoded[max(0, part - 1) : part]
                    new = inputs.expand(tokens.ids[start:end], shown)
                    placed[key] = range(len(ids), len(ids) + len(new))
                    seen.append((placed[key], before))
                    positions.append(own_positions[len(before) :][: len(new)])
                    ids += new
                    images += shown
                before = [*before, *placed[key]]
            labels += [NO_LOSS] * (len(ids) - tokens.reply_from_end - len(labels))
            labels += ids[len(labels) :]
            digit_places.append(len(ids) - tokens.digit_from_end)
        mask = torch.zeros(len(ids), len(ids), dtype=torch.bool)
        for part_places, before in seen:
            mask[part_places.start : part_places.stop, [*before, *part_places]] = True
        return {
            "input_ids": torch.tensor([ids]),
            "image_features": torch.cat([image.features for image in images]),
            "attention_mask": mask.tril()[None, None],
            "position_ids": torch.cat(positions).T[:, None].squeeze(0),
            "labels": torch.tensor([labels]),
            "digit_places": torch.tensor(digit_places),
        }
