# The node on an official ROS image, for a desktop. See docs/install.md.
ARG ROS_DISTRO=jazzy
FROM ros:${ROS_DISTRO}-ros-base
SHELL ["/bin/bash", "-c"]
WORKDIR /opt/ovmono3d

# "tensorrt" or "tensorrt-rtx". With neither, torch runs the GPU, and OpenVINO the CPU.
ARG EXTRAS=""
COPY . src/
RUN source "/opt/ros/$ROS_DISTRO/setup.bash" \
    && apt-get update \
    && rosdep update --rosdistro "$ROS_DISTRO" \
    && PIP_NO_CACHE_DIR=1 src/scripts/install --no-rviz ${EXTRAS:+--extras "${EXTRAS//[][]/}"} \
    && rm -rf build log /var/lib/apt/lists/*

# Fast DDS shares memory only between processes of one user, so run with --user "$(id -u):$(id -g)".
# That user has no account here: HOME and USER stand in for one, and anyone may write to /cache.
# Mount a volume there, or each container downloads the models and compiles them and its code again.
RUN install -d -m 1777 /cache
ENV PATH=/opt/ovmono3d/.venv/bin:$PATH HOME=/cache USER=ovmono3d \
    OVMONO3D_CACHE=/cache/ovmono3d HF_HOME=/cache/huggingface
USER 1000:1000
ENTRYPOINT ["/bin/bash", "-c", "source /opt/ovmono3d/install/setup.bash && exec \"$@\"", "--"]
CMD ["ovmono3d", "doctor"]
