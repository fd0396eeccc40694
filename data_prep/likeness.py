"""The name under which `sics.likeness` was first released."""

from sics.likeness import SIDE, Thumbnails, group_copies, thumbnail

__all__ = ["SIDE", "Thumbnails", "group_copies", "thumbnail"]
