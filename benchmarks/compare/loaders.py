"""How each loader is set up, apart from PyTorch and FFCV, which need classes of their own and so have a file each.

Each function imports its own library, so that a measurement loads only the one that it measures.
"""

import itertools
import multiprocessing
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from multiprocessing.queues import Queue
from queue import Empty
from typing import Any

import cv2
import numpy as np
import simplejpeg

from benchmarks.compare.cases import Batch, Job, Setup
from benchmarks.compare.pixels import Normalizer, Reader, resize_filter
from benchmarks.harness import endless
from benchmarks.workloads import CROP_AREA, CROP_ASPECT


def _feedline_settings(job: Job) -> dict[str, int]:
    return job.feedline_options


@contextmanager
def _feedline(job: Job, address: str | None = None, **pool: Any) -> Iterator[Iterator[Batch]]:
    """Feedline, with its defaults unless the command line gives workers or threads."""
    import feedline

    options = job.workload.stream_options() | {"seed": job.seed}
    with feedline.connect(address, **options) if address else feedline.load(job.folder, **options, **pool) as stream:
        yield (Batch(batch["image"], batch["index"]) for batch in endless(stream))


def _compile_kernels(job: Job, **pool: int) -> None:
    import feedline

    with feedline.load(job.paths[: job.workload.batch_size], **job.workload.stream_options(), **pool) as stream:
        for _ in itertools.chain(stream, stream, stream):
            pass


def _fill_cache_dir(job: Job, **pool: Any) -> None:
    """The earlier run: one epoch, with another seed."""
    if not job.cache_dir.exists():
        with _feedline(replace(job, seed=job.seed + 1), cache_dir=job.cache_dir, **pool) as batches:
            for _ in itertools.islice(batches, job.batches_an_epoch):
                pass


@contextmanager
def _feedline_from_cache_dir(job: Job, **pool: Any) -> Iterator[Iterator[Batch]]:
    import feedline

    with feedline.load(job.folder, **job.workload.stream_options(), cache_dir=job.cache_dir, **pool) as stream:
        yield (Batch(batch["image"], batch["index"]) for batch in stream)
        if (hits := stream.stats()["cache_hits"]) < len(job.paths):
            raise RuntimeError(f"only {hits:,} of {len(job.paths):,} samples came from the earlier run's cache_dir")


@contextmanager
def _feedline_service(job: Job, **pool: int) -> Iterator[dict[str, str]]:
    """A new `feedline serve` with an empty cache, to which every trainer connects."""
    flags = [f"--{key}={value}" for key, value in pool.items()]
    command = [sys.executable, "-m", "feedline", "serve", job.folder, "--bind", f"ipc://{job.scratch}/socket", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as daemon:
        try:
            ready = next((line for line in daemon.stdout or () if "ready" in line), None)
            if ready is None:
                raise RuntimeError("feedline serve ended before it was ready")
            yield {"address": ready.split()[-1]}
        finally:
            daemon.terminate()


def _grain_settings(job: Job) -> dict[str, int]:
    return {"threads": job.cores, "prefetch": 2 * job.cores}


@contextmanager
def _grain(job: Job, threads: int, prefetch: int, resize: str) -> Iterator[Iterator[Batch]]:
    """Threads over OpenCV, in the consumer's process."""
    import grain

    # Grain's own shuffle is a Python call for each sample, which holds the GIL. Shuffle whole epochs instead.
    plan = list(itertools.islice(job.shuffled_batches(), 16 * job.batches_an_epoch))
    read, normalize = Reader(job, resize_filter(resize)), Normalizer(job)
    dataset = (
        grain.MapDataset.source(plan)
        .repeat(1 if job.epochs else None)
        .map(lambda rows: Batch(normalize(read.batch(rows)), rows))
        .to_iter_dataset(grain.ReadOptions(num_threads=threads, prefetch_buffer_size=prefetch))
    )
    with closing(iter(dataset)) as iterator:
        yield normalize.recycle(iterator)


def _spdl_settings(job: Job) -> dict[str, int]:
    # With one to a core, cores idle while the event loop hands out the next batch.
    return {"threads": job.cores + 2}


@contextmanager
def _spdl(job: Job, threads: int, resize: str, reduced: bool = False) -> Iterator[Iterator[Batch]]:
    """Threads over OpenCV, each given a whole batch, in the consumer's process."""
    from spdl.pipeline import PipelineBuilder

    read, normalize = Reader(job, resize_filter(resize), reduced), Normalizer(job)
    pipeline = (
        PipelineBuilder()
        .add_source(job.shuffled_batches())
        .pipe(lambda rows: Batch(normalize(read.batch(rows)), rows), concurrency=threads)
        .add_sink(2)
        .build(num_threads=threads, max_failures=0)
    )
    with pipeline.auto_stop():
        yield normalize.recycle(pipeline)


def _dali_settings(job: Job) -> dict[str, int]:
    return {"threads": job.cores}


@contextmanager
def _dali(job: Job, threads: int) -> Iterator[Iterator[Batch]]:
    """NVIDIA DALI on the CPU, in the consumer's process."""
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali.data_node import DataNode

    @pipeline_def(batch_size=job.workload.batch_size, num_threads=threads, device_id=None)
    def graph() -> tuple[DataNode, DataNode]:
        rows = list(range(len(job.paths)))
        encoded, index = fn.readers.file(files=job.paths, labels=rows, shuffle_after_epoch=True)
        if job.workload.crop:
            # Decodes only the window.
            image = fn.decoders.image_random_crop(
                encoded, device="cpu", output_type=types.RGB, random_area=CROP_AREA, random_aspect_ratio=CROP_ASPECT
            )
        else:
            image = fn.decoders.image(encoded, device="cpu", output_type=types.RGB)
        # DALI has no area filter; this is its cheapest one that antialiases.
        image = fn.resize(image, size=job.workload.size, interp_type=types.INTERP_LINEAR, antialias=True)
        if job.workload.crop:
            image = fn.flip(image, horizontal=fn.random.coin_flip())
        return image, index

    pipeline = graph()
    pipeline.build()
    # On the CPU, crop_mirror_normalize is several times slower than this, in either layout.
    normalize = Normalizer(job)

    def arrivals() -> Iterator[Batch]:
        while True:
            pixels, index = pipeline.run()
            yield Batch(normalize(np.asarray(pixels.as_tensor())), index.as_array())

    yield normalize.recycle(arrivals())


def _joblib_settings(job: Job) -> dict[str, int]:
    return {"threads": job.cores}


@contextmanager
def _joblib(job: Job, threads: int) -> Iterator[Iterator[Batch]]:
    """The plain design: one producer process with joblib threads, and a multiprocessing queue."""
    queue: Queue = multiprocessing.Queue(maxsize=2 * threads)
    # The queue pickles and pipes every byte, so batches cross as uint8 and become float32 on arrival.
    normalize = Normalizer(job)
    with _running(_produce, [(job, threads, queue)], queue) as arrivals:
        yield normalize.recycle(Batch(normalize(pixels), rows) for pixels, rows in arrivals)


def _produce(job: Job, threads: int, queue: Queue) -> None:
    from joblib import Parallel, delayed

    read = Reader(job)

    def send(rows: list[int]) -> None:
        queue.put((read.batch(rows), rows))

    # A task is a whole batch, since a call for each batch would idle about 10 ms every time. Where epochs are counted,
    # each gets a call of its own, or the next one's first batch could overtake its last.
    tasks = map(delayed(send), replace(job, epochs=None).shuffled_batches())
    with Parallel(threads, backend="threading", batch_size=1) as parallel:
        while True:
            parallel(itertools.islice(tasks, job.batches_an_epoch if job.epochs else None))


def _decode_only_settings(job: Job) -> dict[str, int]:
    return {"processes": job.cores}


@contextmanager
def _decode_only(job: Job, processes: int) -> Iterator[Iterator[Batch]]:
    """The ceiling: every core reads and decodes, and nothing is resized, normalized or sent."""
    queue: Queue = multiprocessing.Queue()
    arguments = [(replace(job, seed=seed, epochs=None), queue) for seed in range(processes)]
    with _running(_decode, arguments, queue) as arrivals:
        yield (Batch(None, rows) for rows in arrivals)


def _decode(job: Job, queue: Queue) -> None:
    # Room for 89 megapixels. Only the pages that get written take memory.
    buffer = np.empty(1 << 28, np.uint8)
    for rows in job.shuffled_batches():
        for row in rows:
            with open(job.paths[row], "rb", buffering=0) as file:
                data = file.read()
            try:
                simplejpeg.decode_jpeg(data, buffer=buffer)
            except ValueError:
                # Another format, or a JPEG that simplejpeg refuses.
                cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
        queue.put(rows)


@contextmanager
def _running(produce: Callable[..., None], arguments: list[tuple[Any, ...]], queue: Queue) -> Iterator[Iterator[Any]]:
    """Runs one process for each tuple of arguments, and gives what they put in the queue."""
    processes = [multiprocessing.Process(target=produce, args=each) for each in arguments]

    def arrivals() -> Iterator[Any]:
        while all(process.is_alive() for process in processes):
            try:
                yield queue.get(timeout=1)
            except Empty:
                continue
        raise RuntimeError("a producer process died")

    for process in processes:
        process.start()
    try:
        yield arrivals()
    finally:
        for process in processes:
            process.kill()
            process.join()


FEEDLINE_LOAD = Setup(_feedline_settings, _feedline, prepare=_compile_kernels)
FEEDLINE_DIR = Setup(_feedline_settings, _feedline_from_cache_dir, prepare=_fill_cache_dir)
FEEDLINE_SERVE = Setup(_feedline_settings, _feedline, _feedline_service, _compile_kernels)
GRAIN = Setup(_grain_settings, _grain, imports=("grain",))
SPDL = Setup(_spdl_settings, _spdl, imports=("spdl.pipeline",))
DALI = Setup(_dali_settings, _dali, imports=("nvidia.dali",))
JOBLIB = Setup(_joblib_settings, _joblib)
DECODE_ONLY = Setup(_decode_only_settings, _decode_only)
