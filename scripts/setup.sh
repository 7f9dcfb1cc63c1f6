#!/bin/sh
# Makes .venv, with a torch to suit this machine, and sees to headless OpenGL.
# It is quick when there is nothing to do. PYTHON chooses the interpreter, and any arguments name
# further extras to install.
set -eu
cd "$(dirname "$0")/.."
TORCH=2.13.0
GL_PACKAGES="libegl1 libgl1 libosmesa6 libgl1-mesa-dri"

fail() {
    echo "setup: $1" >&2
    exit 1
}

# Succeeds only where it needs no password.
apt_install() {
    command -v apt-get >/dev/null || return 1
    if [ "$(id -u)" = 0 ]; then root=env; else root="sudo -n env"; fi
    $root true 2>/dev/null || return 1
    $root apt-get update -qq || true
    $root DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@" >/dev/null
}

pip_install() {
    .venv/bin/python -m pip install --quiet --disable-pip-version-check "$@"
}

make_venv() {
    supported='import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))'
    for python in ${PYTHON:-python3 python3.13 python3.12 python3.11}; do
        if "$python" -c "$supported" 2>/dev/null; then
            package=$("$python" -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')
            "$python" -m venv .venv >/dev/null ||
                { apt_install "$package" && "$python" -m venv .venv; } ||
                fail "cannot make .venv. Run: sudo apt-get install -y $package"
            return
        fi
    done
    fail "Hone needs Python 3.11 to 3.13. Install one, or name it: make setup PYTHON=python3.12"
}

# On Linux, plain `pip install torch` brings gigabytes of CUDA, which only a GPU has a use for.
# uv knows where the builds for the CPU, and for each NVIDIA driver, are published.
install_torch() {
    if nvidia-smi -L 2>/dev/null | grep -q GPU; then backend=auto; else backend=cpu; fi
    echo "setup: installing torch $TORCH ($backend)"
    if [ "$(uname)" = Linux ]; then
        [ $backend = cpu ] && pip_install "torch==$TORCH+cpu" 2>/dev/null && return
        pip_install uv && .venv/bin/uv pip install --quiet --python .venv/bin/python \
            --torch-backend $backend "torch==$TORCH" && return
        echo "setup: falling back on pip's default build of torch"
    fi
    pip_install "torch==$TORCH"
}

can_render() {
    .venv/bin/python -c 'from sims.mujoco import gl; gl.open_context(8).free()' 2>/dev/null
}

.venv/bin/python -c 'import pip' 2>/dev/null || make_venv
for extra in dev "$@"; do
    if ! cmp -s pyproject.toml ".venv/installed-$extra.toml"; then
        .venv/bin/python -c 'import torch' 2>/dev/null || install_torch
        echo "setup: installing Hone with the extra $extra"
        pip_install --editable ".[$extra]"
        cp pyproject.toml ".venv/installed-$extra.toml"
    fi
done
if ! can_render; then
    echo "setup: installing the OpenGL libraries"
    # shellcheck disable=SC2086
    apt_install $GL_PACKAGES ||
        fail "cannot install them from here. Run: sudo apt-get install -y $GL_PACKAGES"
    can_render || fail "there is still no OpenGL. For the cause, run: .venv/bin/hone doctor"
fi
# ManiSkill and Genesis bring the build of OpenCV that has windows.
if ! .venv/bin/python -c 'import cv2' 2>/dev/null; then
    apt_install libglib2.0-0 libx11-6 ||
        fail "OpenCV lacks libraries. Run: sudo apt-get install -y libglib2.0-0 libx11-6"
fi
