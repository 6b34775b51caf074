"""Where a model runs: choosing a device, what each precision means there, and using a GPU.

**Auricle has never run on a GPU.** CUDA and Metal have never run at all, and Vulkan has run only
on a software renderer.

## Device names

`device=` in Python, and `--device` in the command, take one of these names:

- `auto` is the default. It takes the first discrete GPU, else the first integrated GPU, else the
  CPU. It never takes a software renderer such as llvmpipe.
- `cpu` is always present.
- `cuda`, `metal` and `vulkan` name the first GPU of that kind. `cuda:N` and `vulkan:N` name GPU
  number N, counted from 0.
- `rpc:HOST:PORT` names a ggml RPC server.
- ggml's other GPU back ends, such as `rocm`, are accepted too, but have never been tried.

Naming a device that is absent raises `DeviceError`.

`auricle devices` and `auricle.devices()` list the devices that are present. They give each
device's memory, the kernels that it uses, and the number format of `draft` there. If the machine
has a GPU that the installed ggml cannot use, the command also says what to install.

## What each precision means

The precision sets the number format of the matmuls (matrix multiplications). Norms and residual
connections are float32 on every device.

On a CPU with Auricle's own kernels, which is the usual case:

- `exact` uses float32.
- `fast` uses int16. A few layers that are sensitive to rounding use higher precision.
- `draft` uses int8 with the `amx`, `zen5`, `avx512vnni`, `avxvnni`, `avx2` and `neondot` kernels.
  With the `avx512` and `neon` kernels, `draft` is the same as `fast`.

On a CPU without Auricle's kernels, ggml's ops run, and all three precisions use float32.

On a GPU, and over RPC:

- `exact` splits each operand into two f16 parts, which keeps about 22 bits and takes about three
  times the work. The values must lie within the range of f16.
- `fast` uses f16 operands. It still splits them in convolutions, in the attention scores of every
  model but Whisper, and wherever the CPU would use float32.
- `draft` uses f16 operands throughout, and ggml's fused attention.

ggml's fused attention is too imprecise for `fast` on CUDA and Vulkan. Unfused attention moves far
more data, so on those devices expect `draft` to be much quicker than `fast`. On Metal, Whisper
uses fused attention in `fast` too.

## Choosing the kernels

Auricle has CPU kernels for several instruction sets, and picks the fastest that the CPU supports.
The kernels are built with gcc or clang. Where they were not built, as with MSVC, or do not suit
the CPU, as on x86 without AVX2, Auricle warns and uses ggml's ops. Those are several times slower.

The environment variable `AURICLE_KERNELS` overrides the choice:

- `auto` is the default.
- `amx`, `avx512vnni`, `avx512`, `avxvnni` and `avx2` force that x86-64 instruction set.
- `zen5` is AVX-512 VNNI as tuned for AMD's Zen 5, and runs only on that CPU and its successors. No
  successor has been tested. It rounds differently in `fast`. To get the same bits there as on a
  Xeon without AMX, force `avx512vnni`.
- `neondot` (NEON with the dot-product extension) and `neon` force that Arm instruction set.
- `stock` turns Auricle's kernels off, and uses ggml's ops on every device.
- `cuda` turns on Auricle's CUDA kernels, and leaves the CPU's choice automatic.

Forcing an instruction set that cannot run here raises `DeviceError`, which lists those that can.

### AMX

The `amx` kernels give the same bits as the `avx512vnni` kernels. They need gcc 11 or clang 12 to
build, and Linux 5.16 to run.

Auricle asks Linux for permission to use AMX's matrix registers. From then on, every signal stack
of the process must be large enough to hold those registers (12 KB). If an existing signal stack is
too small, Auricle uses `avx512vnni` instead. If you force any other instruction set, Auricle does
not ask for that permission.

### The CUDA kernels

`AURICLE_KERNELS=cuda` replaces ggml's matmuls, attention and norms with Auricle's own, which are
meant to be faster and to use less memory. **They have never run on a GPU**, so they are off by
default. They need:

- a GPU of compute capability 8.0 or later;
- a driver for CUDA 12.3 or later;
- NVRTC 12.3 or later, from the CUDA toolkit or from `pip install nvidia-cuda-nvrtc`. NVRTC must
  know the GPU, and its major version must not be newer than the driver's CUDA version.

If one of these is missing, Auricle warns and uses ggml's ops, and `auricle devices` gives the
reason. Each kernel is compiled when it is first needed, and is kept in the cache folder.

Attention falls back to ggml's ops if it has a mask, a head wider than 128, or Parakeet's relative
positions, or if it is causal with more keys than queries. On compute capabilities 8.6, 8.9 and
12.0, which have less shared memory, so does a head wider than 64 whose operands are split. That
fallback scores all the clips of a batch against each other, so it does more work than it would with
the CUDA kernels off.

## Installing ggml for a GPU

By default, ggml-python is built for the CPU only. After installing Auricle, replace ggml-python
with a build of your own or with a wheel from its makers.

To build it, set the environment variable `CMAKE_ARGS` as listed below, and run
`pip install --force-reinstall --no-deps --no-cache-dir ggml-python==0.0.45`.

- CUDA takes `-DGGML_CUDA=ON -DGGML_CUDA_GRAPHS=ON`, and needs the CUDA toolkit. This build is
  known to compile with CUDA 12.9, for compute capability 9.0.
- Metal takes `-DGGML_METAL=ON`, and needs Xcode's command-line tools.
- Vulkan takes `-DGGML_VULKAN=ON`. It needs glslc, the Vulkan loader, the SPIR-V headers, and Vulkan
  headers newer than Debian 12's. `-DVulkan_INCLUDE_DIR=` gives the folder of those headers.
- RPC takes `-DGGML_RPC=ON`.

To use a wheel, find its index under "Pre-built Wheels" in the README at
github.com/abetlen/ggml-python. Then run
`pip install --force-reinstall --no-deps --only-binary :all: --index-url INDEX ggml-python==0.0.45`.
**These wheels have never been tried with Auricle.**

- For CUDA, take the wheel that matches your CUDA libraries: `cu118`, `cu121` to `cu125`, `cu130`
  or `cu132`. These wheels are built without CUDA graphs, so they launch each op separately.
- For Metal take `metal`, and for Vulkan take `vulkan`.

A CUDA build needs NVIDIA's driver and libraries even to run on the CPU. If your own program imports
`ggml`, import `auricle.engine` first: without that, a CUDA build of ggml-python fails to import.

## Every device is checked against the CPU

The first time that a model is loaded on a device other than the CPU, both that device and the CPU
encode two short clips. The device passes if the relative error of its last layer is at most 3e-4
in `exact`, 1e-2 in `fast`, or 1e-1 in `draft`.

If the device fails the check, or cannot run the model, `auto` falls back to the CPU and warns with
the reason. A device that you named raises `DeviceError` instead.

The cache keeps the measured error for each model, device, precision and build of ggml, so the check
runs once. `auricle cache clear` makes it run again. A module of your own is checked on its first
input, in each process. The check cannot protect you from a back end that aborts the process.

## Batches on a GPU

- The weights stay on the GPU. Only the frames and layers that you asked for are copied back.
- A batch holds up to 16 windows of audio. Auricle reads up to 64 windows ahead, and groups the
  clips by length. Results still come in the order of the inputs.
- While the GPU computes, up to 8 threads decode files and compute their log-mels. `threads=` can
  lower that number.
- Some inputs are decoded on the calling thread instead: arrays, segments that share their file's
  decoder, and the part of a file after its second window. So are paths that come in a dict or from
  a generator, because your code might delete such a file as soon as it has handed the path over.
- On CUDA and Metal, a batch's memory is measured before it is allocated, and the batch is cut to
  fit the free memory. On other devices, the batch is halved whenever an allocation fails. If even
  one window does not fit, `DeviceError` is raised.
- If the device lacks fused attention, unfused attention is used. Any other op that it lacks raises
  `DeviceError`, which names the module that needs the op.
- A GPU cannot be used after `fork`. Start worker processes with the `spawn` method.

## RPC

`rpc:HOST:PORT` runs the model on the first device of a ggml RPC server. Your ggml must be built
with RPC, and the server must have the same ggml version, 0.15.3. The contributors' page on GPUs
shows how to start a server.

**ggml's RPC has no authentication and no encryption.** Anyone who can reach the port can use the
server's memory, so keep the server on loopback or on a trusted network.

A server takes one client process at a time. If the server dies while it is in use, ggml aborts the
client process, and Auricle cannot prevent that.

## What has run, and what has not

- The x86-64 kernels have all been tested on real CPUs. The `avx512` and `avxvnni` kernels have
  never been timed.
- The Arm kernels have run only under the emulator qemu-user, and have never been timed.
- **CUDA and Metal have never run.** The code for them follows a reading of ggml's source, and is
  tested on a CPU that simulates each device's rounding. In that simulation Whisper's error in
  `fast` is close to its accuracy budget. So before you rely on `fast`, run the repository's
  `benchmarks/device_accuracy.py` on your own GPU.
- **Vulkan has never run on a real GPU**, only on the software renderer llvmpipe.
- RPC has run only to a CPU on the same machine.

**Auricle has run only on Linux.** For other systems, the tests only imitate their behaviour.

- On macOS, a universal2 build compiles the Intel and the Arm kernels, each with its own flags.
- On Windows, the kernels do not build with MSVC, so ggml's ops are used.
- On Windows, a converted model cannot be replaced or removed while an encoder has it open. If the
  checkpoint has changed, `load` then converts it into a temporary file, and `auricle cache clear`
  asks you to close the encoder.
"""
