# Hone on NVIDIA GPUs. From the root of a clone:
#
#     docker build -f deploy/Dockerfile --build-arg USER_ID="$(id -u)" -t hone .
#
# torch's wheels bring CUDA's libraries. NVIDIA's container runtime brings the driver, with the
# parts that NVIDIA_DRIVER_CAPABILITIES names: EGL and Vulkan are in "graphics".
ARG BASE=nvidia/cuda:13.0.1-base-ubuntu24.04
FROM ${BASE}

ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics

# Triton and Warp compile at run time. ManiSkill's and Genesis's OpenCV needs GLib.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates g++ python3-dev python3-venv \
        libegl1 libgl1 libgl1-mesa-dri libglib2.0-0 libopengl0 libvulkan1 libxext6 \
    && rm -rf /var/lib/apt/lists/*

# Not every runtime mounts the file that leads EGL to the driver. SAPIEN has its own for Vulkan.
RUN echo '{"file_format_version": "1.0.0", "ICD": {"library_path": "libEGL_nvidia.so.0"}}' \
    >/usr/share/glvnd/egl_vendor.d/10_nvidia.json

# A layer of its own, since it is most of the image.
ARG TORCH=2.13.0
ENV PATH=/opt/hone/bin:${PATH}
RUN python3 -m venv /opt/hone && pip install --no-cache-dir "torch==${TORCH}"

ARG EXTRAS=ray,vla
RUN --mount=type=bind,target=/src,rw pip install --no-cache-dir "/src[${EXTRAS}]"

ARG USER_ID=1000
RUN useradd --create-home --no-log-init --non-unique --uid "${USER_ID}" hone \
    && install -d -o hone /home/hone/.cache /home/hone/runs
USER hone
ENV HOME=/home/hone
WORKDIR /home/hone
CMD ["hone", "doctor"]
