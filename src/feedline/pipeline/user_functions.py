"""The user's functions that a process has, in the form in which a pipeline calls them."""

from collections.abc import Mapping

from feedline.core.ops import Transform
from feedline.core.spec import Spec, functions_of
from feedline.pipeline.image_transform import SeededRecipe
from feedline.pipeline.seeding import Seeded
from feedline.transforms import recipes


class UserFunctions:
    """Streams that use one function in the same way share its wrapper, which knows whether it has been called."""

    def __init__(self, named: Mapping[str, Transform], is_in_trainer: bool = False) -> None:
        self._named, self._is_in_trainer = named, is_in_trainer
        self._wrapped: dict[tuple[str, str, bool], Seeded] = {}

    def of(self, spec: Spec) -> dict[str, Seeded]:
        """Returns the spec's functions by option. One that the spec holds itself goes by its option's name."""
        functions = {}
        for option, each in functions_of(spec).items():
            key = option, each if isinstance(each, str) else option, spec.native and option == "image_transform"
            if key not in self._wrapped:
                self._wrapped[key] = self._wrap(*key)
            functions[option] = self._wrapped[key]
        return functions

    def _wrap(self, option: str, name: str, native: bool) -> Seeded:
        if option == "image_transform":
            return SeededRecipe(recipes.recognized(self._named[name], native), self._is_in_trainer)
        return Seeded(self._named[name], option == "batch_transform", self._is_in_trainer)
