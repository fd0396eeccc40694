"""What a restarted server must know besides the answers. It is a hidden file beside them."""

import json
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field

from sics.errors import InputError
from sics.io.files import staged, sweep
from sics.runtime.logs import log


class RatingSession(BaseModel):
    path: Path = Field(exclude=True)
    key: str | None = None
    """The key that the server made up, and that the links contain. Never the user's own."""
    plans: dict[str, str] = {}
    """By the kind of question: the flags that decided the order and the overlap."""
    names: dict[str, str] = {}
    """By rater: how the name was first spelled."""
    open: dict[str, str] = {}
    """By rater: the question on the screen."""
    undone: dict[str, dict[str, dict[str, Any]]] = {}
    """By rater and question: the answers that were taken back, until they are given again."""

    @classmethod
    def beside(cls, answers: Path) -> Self:
        path = answers.with_name(f".{answers.name}.session")
        sweep(path.parent, [path.name])
        session = cls(path=path)
        try:
            session = cls(path=path, **json.loads(path.read_bytes()))
        except FileNotFoundError:
            pass
        except (ValueError, TypeError):
            log.warning(f"{path} is corrupt. The answers are safe, but the links may change.")
        if not answers.exists():
            session.plans, session.names, session.undone = {}, {}, {}
        return session

    def check_plan(self, kind: str, flags: str, answers: Path, overwrite: bool) -> None:
        if (earlier := self.plans.get(kind, flags)) != flags and not overwrite:
            raise InputError(
                f"{answers} was started with {earlier}. With other values, raters share other "
                "pairs. Give the same ones, or add --overwrite, which keeps the answers."
            )
        self.plans[kind] = flags

    def save(self) -> None:
        with staged(self.path.parent, self.path.name) as scratch:
            (file := scratch / self.path.name).touch(0o600)
            file.write_text(self.model_dump_json(), encoding="utf-8")
