PYTHON ?= python3
VENV ?= .venv
LEROBOT ?= .venv-lerobot
BIN := $(VENV)/bin
SOURCES := $(sort $(shell find src client loader worker -name '*.py'))

KERNELS := render antialias color_jitter frame_stack warp scan affine enhance hue

.PHONY: demo test lint install install-test install-lint install-lerobot benchmark clean

demo: install
	$(BIN)/feedline demo

# The fault tests mostly wait, so more processes than cores still pay. The tests start hundreds of interpreters, which
# must not each compile our modules and kernels, or start a pool of threads.
test: export PYTHONDONTWRITEBYTECODE :=
test: export OPENBLAS_NUM_THREADS := 1
test: install-test
	@printf 'from feedline.imaging.precompiled import %s\n' $(KERNELS) | xargs -P 2 -I {} $(BIN)/python -P -c {}
	$(BIN)/pytest -n 4 --dist worksteal -m "not slow" $(ARGS)

lint: install-test install-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p feedline

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Feedline needs Python 3.11 or later: run make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

# install has only Feedline's own dependencies, and install-EXTRA adds those of an extra in setup.cfg. A strict
# editable install links each source file, so it is redone when the list of files changes.
install install-test install-lint: install%: $(BIN)/python
	@state="$$(echo $(SOURCES) | cat - setup.cfg | cksum)"; \
	if [ "$$state" != "$$(cat $(VENV)/installed$* 2>/dev/null)" ] || [ ! -d build ]; then \
		echo "Installing Feedline into $(VENV)"; \
		$(BIN)/pip install --quiet -e '.$(patsubst -%,[%],$*)' --config-settings editable_mode=strict && \
		echo "$$state" > $(VENV)/installed$*; \
	fi

# The peers are large and have pins of their own, so they get their own environment. FFCV is built from source, and
# without its declared dependencies, which would replace the pinned OpenCV with the GUI build.
benchmark:
	@command -v g++ >/dev/null && pkg-config --exists opencv4 libturbojpeg || { \
		echo "FFCV is built from source. On Debian or Ubuntu, first run:"; \
		echo "  sudo apt-get install --no-install-recommends g++ pkg-config libopencv-dev libturbojpeg0-dev"; \
		exit 1; } >&2
	test -d .venv-peers || $(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet -r benchmarks/requirements.txt .
	.venv-peers/bin/pip install --quiet --no-deps ffcv==1.0.2
	.venv-peers/bin/python -c "import ffcv"
	.venv-peers/bin/python -m benchmarks compare $(ARGS)

# LeRobot needs Python 3.12, and torchcodec needs FFmpeg's shared libraries. Here Feedline only connects to a daemon,
# because LeRobot pins an older PyAV than its workers need.
install-lerobot:
	test -d $(LEROBOT) || python3.12 -m venv $(LEROBOT)
	test -d $(LEROBOT)/ffmpeg || micromamba create --yes --quiet --prefix $(abspath $(LEROBOT))/ffmpeg -c conda-forge ffmpeg=7
	$(LEROBOT)/bin/pip install --quiet 'lerobot[dataset]==0.7.1' torchcodec==0.17.0 psutil .

clean:
	rm -rf $(VENV) .venv-lerobot .venv-peers .venv-programs build dist *.egg-info
