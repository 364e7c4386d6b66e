"""The ratios that Feedline must reach, and whether the results reach them."""

from dataclasses import dataclass
from typing import Any

from benchmarks.cases import CASES

_TORCH = ("torch-pillow", "torch-opencv", "torch-resize")
# All decode in full and antialias, as Feedline does.
_PEERS = (*_TORCH, "grain", "grain-torch", "spdl", "spdl-torch", "dali")
_FFCV = ("ffcv", "ffcv-stock")


@dataclass(frozen=True)
class Target:
    """The case's subject must be `goal` times as fast as the fastest of `rivals`."""

    group: str
    label: str
    case: str
    rivals: tuple[str, ...]
    goal: float


_FIRST = "First epoch, against the fastest of PyTorch, Grain, SPDL and DALI"
_DECODING = "First epoch, against decoding alone on all cores"
_FILLING = "First epoch while filling the cache, against no cache"
_CACHED = "Cached, against FFCV on raw pixels"
_TRAINERS = "Four trainers for three epochs, against four PyTorch DataLoaders"
_LARGE = "12-megapixel JPEGs with max_side, against peers"

TARGETS = (
    Target(_FIRST, "drive", "drive", _PEERS, 1.3),
    Target(_FIRST, "photo", "photo", _PEERS, 1.7),
    Target(_FIRST, "crop", "crop", _PEERS, 1.7),
    Target(_DECODING, "drive", "drive", ("ceiling",), 0.8),
    Target(_DECODING, "photo", "photo", ("ceiling",), 0.8),
    Target(_FILLING, "drive", "filling-drive", ("feedline",), 0.85),
    Target(_FILLING, "photo", "filling-photo", ("feedline",), 0.85),
    Target(_FILLING, "crop", "filling-crop", ("feedline",), 0.85),
    Target(_CACHED, "drive", "cached-drive", _FFCV, 1),
    Target(_CACHED, "photo", "cached-photo", _FFCV, 1),
    Target(_CACHED, "crop", "cached-crop", _FFCV, 3),
    Target(_TRAINERS, "photo", "trainers", _TORCH, 8),
    Target(_LARGE, "full decoding", "large", _PEERS, 2),
    Target(_LARGE, "reduced decoding", "large", ("spdl-reduced",), 1),
)


def judge(cases: dict[str, Any]) -> list[dict[str, Any]]:
    """One row for each target. Only a row that was measured has a `ratio`."""
    return [
        {"group": each.group, "label": each.label, "case": each.case, "goal": each.goal}
        | _outcome(each, cases.get(each.case, {}).get("loaders", {}))
        for each in TARGETS
    ]


def _outcome(target: Target, loaders: dict[str, Any]) -> dict[str, Any]:
    case = CASES[target.case]
    measured = [name for name in target.rivals if "ratio" in loaders.get(name, {})]
    if not measured:
        return {"verdict": "not measured"}
    rival = max(measured, key=lambda name: loaders[name]["median"])
    ratio = loaders[rival]["ratio"]
    absent = [name for name in case.others if name in target.rivals and name not in measured]
    # An absent rival could only lower the ratio, so it leaves a miss certain and a success open.
    success = f"open: lacks {', '.join(absent)}" if absent else "met"
    return {
        "rival": rival,
        "rate": loaders[case.subject]["median"],
        "rival_rate": loaders[rival]["median"],
        "ratio": ratio,
        "verdict": success if ratio >= target.goal else "not met",
    }
