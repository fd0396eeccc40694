"""A judge as the reward of a training loop, or as the picker of the best of several images."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sics.errors import InputError, PairError
from sics.images.loading import ImageSource
from sics.images.pixels import Array
from sics.judges.base import Judge, References, as_batch, share_of_scale
from sics.judges.registry import DEFAULT_JUDGE, load_judge
from sics.records import Verdict
from sics.subjects import split_by_subject

DEFAULT_COPY_PENALTY = 1.0

ImageBatch = Sequence[ImageSource] | Array
ReferenceBatch = References | Sequence[References]
PromptBatch = str | Sequence[str] | None


class Reward:
    """A judge's score, mapped onto 0 to 1, less `copy_penalty` times its `copy_score`.

    Args:
        judge: A `Judge`, or anything that `sics.load_judge` takes.
        copy_penalty: What a sure copy loses. With 1, it never earns more than 0.
        unscored: The reward of an image that cannot be scored. With None, a `PairError` is raised.

    Example:
        >>> reward = sics.Reward("lite")
        >>> rewards = reward("ref.png", images)  # (batch, 3, height, width) to (batch,)
    """

    def __init__(
        self,
        judge: str | Path | Judge = DEFAULT_JUDGE,
        *,
        copy_penalty: float = DEFAULT_COPY_PENALTY,
        unscored: float | None = None,
    ) -> None:
        if not 0 <= copy_penalty < math.inf:
            raise InputError(f"copy_penalty is {copy_penalty}. Give a number of 0 or more.")
        self.judge, self.copy_penalty, self.unscored = load_judge(judge), copy_penalty, unscored

    def __call__(
        self, references: ReferenceBatch, images: ImageBatch, *, prompts: PromptBatch = None
    ) -> Any:
        """Reward each image.

        Args:
            references: One reference for all images, or a batch with one entry per image. An entry
                may be a list of several references.
            images: A tensor or an array with four dimensions, or a list of images.
            prompts: One prompt, or one per image. Refused unless the judge's rubric reads it.

        Returns:
            One float32 per image. For tensors, it is a tensor on their device, without a gradient.
            Otherwise, it is a NumPy array.

        Example:
            >>> rewards = reward(batch["reference"], images)
        """
        batch = as_batch(images)
        rewards = self._rewards(references, batch, prompts)
        like: Any = batch[0] if batch else images
        if hasattr(like, "new_tensor"):
            return like.new_empty(0).float().new_tensor(rewards)
        return np.array(rewards, np.float32)

    def best(self, references: References, images: ImageBatch, *, prompt: str | None = None) -> Any:
        """Pick the image with the highest reward. Of equal ones, the first wins.

        Args:
            references: The subject's reference, or a list of its references.
            images: The candidates, as for calling the reward.
            prompt: Their prompt. Refused unless the judge's rubric reads it.

        Returns:
            One of `images`, unchanged.

        Example:
            >>> image = reward.best("ref.png", pipeline(prompt, num_images_per_prompt=8).images)
        """
        batch = as_batch(images)
        rewards = self._rewards([references], batch, prompt)
        if np.isnan(rewards).all():
            raise InputError("there is no image with a reward to choose from.")
        return batch[int(np.nanargmax(rewards))]

    def of(self, verdict: Verdict) -> float:
        """The reward for a verdict of this judge.

        Args:
            verdict: A verdict, such as one from `reward.judge.score_batch`.

        Example:
            >>> reward.of(reward.judge.score("ref.png", "out.png"))
        """
        if verdict.score is None:
            if self.unscored is None:
                raise PairError(
                    f"an image has no score: {verdict.error}",
                    remedy="To give such images a fixed reward, use Reward(unscored=0).",
                )
            return self.unscored
        copied = verdict.is_copy if verdict.copy_score is None else verdict.copy_score
        return share_of_scale(self.judge, verdict.score) - self.copy_penalty * copied

    def _rewards(
        self, references: ReferenceBatch, images: list[Any], prompts: PromptBatch
    ) -> list[float]:
        if prompts is not None and not self.judge.reads_prompt:
            raise InputError(
                f"{self.judge.name} does not read prompts, so they would not change its reward. "
                "Leave them out and add a reward for following the prompt, or use a judge whose "
                "rubric reads them."
            )
        if len(split_by_subject(as_batch(references))) > 1:  # type: ignore[arg-type]
            raise InputError(
                "the references name several subjects. If every image shows them all, nest them "
                "as [[a, b]]. If each image has its own, write [[a], [b]]."
            )
        pairs = zip(
            _per_image(references, len(images), "references"),
            images,
            _per_image(prompts, len(images), "prompts"),
            strict=True,
        )
        return list(map(self.of, self.judge.score_batch(pairs)))


def _per_image(values: Any, count: int, name: str) -> list[Any]:
    entries = [None] if values is None else as_batch(values)
    if len(entries) == 1:
        return entries * count
    if len(entries) != count:
        advice = " To share several, nest them: [[a, b]]." if name == "references" else ""
        raise InputError(f"{len(entries)} {name} for {count} images. Give 1 or {count}.{advice}")
    return entries
