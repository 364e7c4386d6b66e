"""The resize filters that a pool of threads can be given, by name."""

from collections.abc import Callable

from benchmarks.reading import Pixels, resize_area, resize_linear


def named(name: str) -> Callable[[Pixels, Pixels], None]:
    if name == "torch":
        # Only now, since importing torch takes seconds.
        from benchmarks.loaders.torch_filter import resize_antialiased

        return resize_antialiased
    return {"area": resize_area, "linear": resize_linear}[name]
