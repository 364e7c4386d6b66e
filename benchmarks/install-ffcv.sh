#!/bin/sh
# Builds FFCV into the environment that has requirements.txt: sh benchmarks/install-ffcv.sh .venv-peers/bin/python
set -eu
python=${1:?"Name the Python of the peers' environment."}

if ! command -v g++ >/dev/null || ! pkg-config --exists opencv4 libturbojpeg; then
    echo "FFCV is built from source. On Debian or Ubuntu, first run:" >&2
    echo "  sudo apt-get install --no-install-recommends g++ pkg-config libopencv-dev libturbojpeg0-dev" >&2
    exit 1
fi
# Its declared dependencies would replace the pinned OpenCV with the GUI build. On a CPU it needs only what
# requirements.txt and Feedline bring.
"$python" -m pip install --no-deps ffcv==1.0.2
"$python" -c "import ffcv"
