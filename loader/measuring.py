"""Reading a dataset's image sizes in a thread, so that the loader goes on serving its other streams."""

import threading

from feedline.core.errors import DataError, FeedlineError
from feedline.pipeline.datasets import Dataset
from feedline.storage import waiting


class Measuring(threading.Thread):
    """When it ends without an `error`, the dataset has the column's sizes."""

    def __init__(self, dataset: Dataset, column: str, timeout: float) -> None:
        super().__init__(name="image-sizes", daemon=True)
        self._dataset, self._column, self._timeout = dataset, column, timeout
        self.progress = 1
        self.error: FeedlineError | None = None
        self.start()

    def _tick(self) -> None:
        self.progress += 1

    def run(self) -> None:
        waiting.report_to(self._tick)
        try:
            with waiting.limited_to(self._timeout):
                self._dataset.measure(self._column, self._tick)
        except FeedlineError as error:
            self.error = error
        except Exception as error:
            self.error = DataError(f"The sizes of the images in {self._column!r} could not be read: {error!r}.")
