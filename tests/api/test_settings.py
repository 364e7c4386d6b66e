"""`load()` wherever users run it."""

import json
import os
import sys
import textwrap

import pytest

from tests.processes import linux_only, output_of, python

COUNT = """
    import feedline
    stream = feedline.load({folder!r}, batch_size=8, workers=1)
    print(sum(len(batch["image"]) for batch in stream))
"""


def test_a_script_with_no_main_guard_beside_modules_with_our_names(pets, tmp_path):
    for name in ("loader", "client", "worker", "core", "sources", "imaging", "api", "numba", "simplejpeg"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the user\\'s own module was imported')")
    (tmp_path / "train.py").write_text(
        "open('runs', 'a').write('x')\n" + textwrap.dedent(COUNT).format(folder=str(pets.folder))
    )
    assert output_of([sys.executable, "train.py"], cwd=tmp_path) == 50
    assert (tmp_path / "runs").read_text() == "x"


def test_code_typed_at_standard_input(pets):
    assert output_of([sys.executable, "-"], input=textwrap.dedent(COUNT).format(folder=str(pets.folder))) == 50


@pytest.mark.extras
def test_a_notebook_whose_cell_is_interrupted(pets, short_folder):
    pytest.importorskip("ipykernel")
    manager = pytest.importorskip("jupyter_client").KernelManager(transport="ipc", ip=str(short_folder / "kernel"))
    manager.start_kernel()
    kernel = manager.client()
    kernel.start_channels()

    def cell(code, on_output=lambda: None):
        printed = []

        def note(message):
            if message["msg_type"] == "stream":
                printed.append(message["content"]["text"])
                on_output()

        reply = kernel.execute_interactive(textwrap.dedent(code), timeout=100, output_hook=note, stop_on_error=False)
        return reply["content"].get("ename") or "".join(printed)

    try:
        kernel.wait_for_ready(100)
        assert cell(COUNT.format(folder=str(pets.folder))) == "50\n"
        assert cell("print(1, flush=True)\nwhile True: list(stream)", manager.interrupt_kernel) == "KeyboardInterrupt"
        assert cell("print(len({i for batch in stream for i in batch['index'].tolist()}))") == "50\n"
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_trainer_imports_neither_opencv_nor_numba_nor_torch(served, pets):
    code = """
        import json, sys, feedline
        list(feedline.connect(sys.argv[1], batch_size=8))
        list(feedline.load(sys.argv[2], batch_size=8, workers=1))
        print(json.dumps(sorted({"cv2", "numba", "torch", "simplejpeg"} & set(sys.modules))))
    """
    assert output_of(python(code, served.address, pets.folder)) == []


def test_a_forked_child_gets_an_error_and_leaves_the_parents_stream_alone(pets):
    code = """
        import json, os, sys, warnings, feedline
        stream = feedline.load(sys.argv[1], batch_size=8, workers=1)
        stream.peek()
        if not os.fork():
            try:
                list(stream)
            except feedline.ServiceError as error:
                sys.exit(7 if "forked" in str(error) else 1)
        status = os.waitstatus_to_exitcode(os.wait()[1])
        warnings.simplefilter("error")
        print(json.dumps([status, sum(len(batch["index"]) for batch in stream)]))
    """
    assert output_of(python(code, pets.folder)) == [7, 50]


def test_a_missing_torch_gives_its_install_command(served):
    code = """
        import json, sys, feedline
        sys.modules["torch"] = None
        try:
            feedline.connect(sys.argv[1], batch_size=8, to="torch")
        except feedline.OptionError as error:
            print(json.dumps(str(error)))
    """
    assert "pip install torch" in output_of(python(code, served.address))


@linux_only
@pytest.mark.slow
def test_the_kernel_compiles_with_no_cache_and_gives_the_same_bytes_on_a_plain_processor(tmp_path):
    code = """
        import json, zlib, numpy, feedline
        image = numpy.random.default_rng(0).integers(0, 256, (97, 131, 3), numpy.uint8)
        sizes = [(40, 50), (9, 7), (150, 99)]
        cases = [{"size": size, "dtype": dtype} for size in sizes for dtype in ["float32", "float16"]]
        print(json.dumps([zlib.crc32(feedline.preprocess(image, normalize="imagenet", **case)) for case in cases]))
    """
    plain = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
    }
    plain["NUMBA_CACHE_DIR"] = "/proc/not-writable"
    assert json.dumps(output_of(python(code), env=os.environ | plain)) == json.dumps(output_of(python(code)))


@pytest.mark.slow
def test_closed_standard_streams_few_descriptors_and_a_disabled_jit(pets):
    code = """
        import os, resource, sys, warnings, feedline
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        os.close(0), os.close(2)
        warnings.simplefilter("ignore")
        with feedline.load(sys.argv[1], batch_size=1, workers=1, prefetch=600, cache=0) as stream:
            print(sum(len(batch["index"]) for _ in range(20) for batch in stream))
    """
    assert output_of(python(code, pets.folder), env=os.environ | {"NUMBA_DISABLE_JIT": "1"}) == 1000
