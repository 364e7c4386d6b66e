"""The command line: `python -m benchmarks NAME [OPTIONS]`."""

import importlib
import signal

import click

# Each benchmark's module and summary. The module has a command of the same name as the benchmark.
BENCHMARKS = {
    "compare": ("compare", "Feedline against PyTorch, Grain, SPDL, DALI, joblib and FFCV."),
    "dataloader": ("dataloader", "The drop-in DataLoader against torch's own."),
    "recipes": ("recipes", "timm's recipe and a detector's augmentations, against torch's DataLoader."),
    "gpu": ("gpu", "How busy a GPU stays while it trains a ResNet-50."),
    "network": ("network", "The cost of TCP, encryption and slow hosts, and hits in two hosts' caches."),
    "storage": ("storage", "The first epoch from S3, against a local disk."),
    "parquet": ("parquet", "Shuffled photos from Parquet, against a folder and against datasets."),
    "scheduling": ("scheduling", "How many batches one loader can schedule."),
    "episodes": ("episodes", "Stacks of Atari frames, against NumPy in the trainer."),
    "robots": ("robots.speed", "Frames and action chunks from a LeRobot set, against LeRobot."),
    "robot-scale": ("robots.scale", "The time to open a robot dataset, and the memory, with thousands of videos."),
    "act": ("robots.act", "LeRobot's items against Feedline's, and its ACT policy on both."),
    "accuracy": ("accuracy", "A pretrained model's accuracy on Feedline's pixels."),
    "startup": ("startup", "The time to the first batch, a worker's memory and idle CPU use."),
    "scale": ("startup", "The time to the first batch and the memory, with millions of files."),
    "decoding": ("decoding", "The time to decode each image format but JPEG."),
    "indexing": ("indexing", "The time to index each format."),
    "annotations": ("annotations", "The time and memory to open annotations of COCO's size."),
    "recovery": ("recovery", "How long each fault keeps a trainer waiting."),
}


class LazyGroup(click.Group):
    """Imports only the benchmark that is run, because some need libraries that the others do not."""

    def list_commands(self, context: click.Context) -> list[str]:
        return list(BENCHMARKS)

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        if name not in BENCHMARKS:
            return None
        try:
            return getattr(importlib.import_module(f"benchmarks.{BENCHMARKS[name][0]}"), name.replace("-", "_"))
        except ModuleNotFoundError as error:
            raise click.ClickException(f"The {name} benchmark needs {error.name}, which is not installed.") from None

    def format_commands(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Benchmarks"):
            formatter.write_dl([(name, summary) for name, (_, summary) in BENCHMARKS.items()])


@click.group(cls=LazyGroup, context_settings={"show_default": True})
def main() -> None:
    """Repeats the figures in docs/benchmarks.md."""
    # SIGTERM unwinds as Ctrl-C does, so that files and processes are cleaned up. SIGINT is set too, because a shell's
    # background jobs ignore it and our children would inherit that.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
