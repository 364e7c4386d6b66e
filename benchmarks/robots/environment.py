"""Runs a module in LeRobot's environment, which is apart because it is large and has pins of its own."""

import json
from pathlib import Path
from typing import Any

from benchmarks.processes import Child


def environment_folder(text: str) -> Path:
    """The type of an option that names the environment."""
    if not any(Path(text).glob("lib/*/site-packages/lerobot")):
        raise ValueError(f"{text} is not an environment with LeRobot. Make one with `make install-lerobot`")
    return Path(text).absolute()


class InLeRobot(Child):
    def __init__(self, folder: Path, scratch: Path, module: str, *arguments: object) -> None:
        environment = {
            "HF_HUB_OFFLINE": "1",  # Otherwise LeRobot asks the Hub for any file that is missing.
            "HF_HOME": str(scratch / "huggingface"),
            "LD_LIBRARY_PATH": str(folder / "ffmpeg/lib"),
        }
        super().__init__(module, *arguments, environment=environment, python=folder / "bin/python")

    def ask(self, request: str, **arguments: Any) -> Any:
        self.process.stdin.write(json.dumps([request, arguments], default=str).encode() + b"\n")
        return self.read_json()
