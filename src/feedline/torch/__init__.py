"""A replacement for torch's `DataLoader` that is exact, resumable and survives its workers.

    from feedline.torch import DataLoader

docs/from-pytorch.md says what differs. Only `DataLoader` is public.
"""

import typing as _typing

if _typing.TYPE_CHECKING:
    from feedline.torch._loader import DataLoader

__all__ = ["DataLoader"]

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imports on first use, since workers import this package too and need none of the trainer's side."""
        if name != "DataLoader":
            raise AttributeError(f"module 'feedline.torch' has no attribute {name!r}. Import the rest from torch.")
        try:
            import torch  # noqa: F401
        except ImportError as error:
            from feedline.core.errors import missing

            raise missing("feedline.torch", "torch", error) from None
        from feedline.torch._loader import DataLoader

        globals()[name] = DataLoader
        return DataLoader
