"""The user's functions that a process has, in the form in which a pipeline calls them."""

from collections.abc import Mapping

from feedline.core.ops import Transform
from feedline.core.spec import Spec, functions_of
from feedline.pipeline.seeding import Seeded


class UserFunctions:
    """Streams that use one function in the same way share its wrapper, which knows whether it has been called."""

    def __init__(self, named: Mapping[str, Transform], is_in_trainer: bool = False) -> None:
        self._named, self._is_in_trainer = named, is_in_trainer
        self._wrapped: dict[tuple[str, str], Seeded] = {}

    def of(self, spec: Spec) -> dict[str, Seeded]:
        """Returns the spec's functions by option. One that the spec holds itself goes by its option's name."""
        keys = [(option, each if isinstance(each, str) else option) for option, each in functions_of(spec).items()]
        for option, name in keys:
            if (option, name) not in self._wrapped:
                self._wrapped[option, name] = Seeded(
                    self._named[name], option == "batch_transform", self._is_in_trainer
                )
        return {option: self._wrapped[option, name] for option, name in keys}
