"""A worker process, as its supervisor starts it."""

import os
import traceback

from feedline.core import children
from feedline.worker.board import Board


def main() -> None:
    children.die_with_parent_thread()
    settings = children.settings_from_parent()
    if os.getppid() != settings["parent"]:
        return
    children.hush_decoders()
    try:
        from feedline.worker.process import work  # Compiles the kernels, or loads them.

        board = Board(settings["board"], settings["threads"])
        work(
            settings["address"],
            settings["name"],
            settings["seat"],
            settings["threads"],
            board,
            settings["parent"],
        )
    except Exception:
        os.write(settings["last_words"], traceback.format_exc()[-3000:].encode(errors="replace"))
        os._exit(1)


if __name__ == "__main__":
    main()
