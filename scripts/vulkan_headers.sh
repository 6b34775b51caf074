#!/usr/bin/env bash
# Prints the CMake flag, if one is needed, for Vulkan headers new enough for ggml. Debian 12's are not.
set -euo pipefail

if ! command -v glslc >/dev/null; then
    echo "install mesa-vulkan-drivers, glslc, libvulkan-dev and spirv-headers first" >&2
    exit 1
fi
if ! grep -qs VK_KHR_cooperative_matrix /usr/include/vulkan/vulkan_core.h; then
    prefix=$PWD/build/vulkan-headers
    [ -d "$prefix/include" ] || micromamba create -qy -p "$prefix" -c conda-forge libvulkan-headers >&2
    echo "-DVulkan_INCLUDE_DIR=$prefix/include"
fi
