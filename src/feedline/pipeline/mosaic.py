"""One view's mosaic, as its tiles are pasted. It then goes through the later stages like any resized image."""

from feedline.core.errors import OptionError
from feedline.core.moves import Move
from feedline.core.ops import Draws, Image
from feedline.core.views import View
from feedline.pipeline.rendering import Renderer
from feedline.transforms.mosaic import Mosaic


class Canvas:
    pixels: Image

    def __init__(self, op: Mosaic, draws: Draws, renderer: Renderer, view: View) -> None:
        self._op, self._draws, self._renderer, self._view = op, draws, renderer, view

    def paste(self, tile: int, window: Image) -> Move:
        """Tile 0 must come first. Returns the move from the window, once resized, to its place."""
        renderer, view = self._renderer, self._view
        assert view.size is not None
        image = renderer.unpadded(window)
        if not tile:
            self.pixels = renderer.padded(image[:0], (0, 0, 0, 0), view.mask.fill if view.mask else 0)
        if image.shape[2] != self.pixels.shape[2]:
            raise OptionError(
                f"Mosaic joins this sample's {view.key!r} with one of another type or number of bands. Store all the "
                "files of that column in one way."
            )
        taken, target = self._op.windows(tile, image.shape, view.size, self._draws)
        (top, left, height, width), (down, across, rows, columns) = taken, target
        if rows and columns:
            part = renderer.scaled(image[top : top + height, left : left + width], (rows, columns))
            self.pixels[down : down + rows, across : across + columns] = part
        return Move.onto(taken, target)
