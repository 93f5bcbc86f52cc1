"""Compiling a CUDA kernel for an H100, without one."""

import re
from importlib import import_module
from types import SimpleNamespace
from typing import Any
from unittest import mock


def compile_for_h100(kernel: Any, kind: Any) -> SimpleNamespace:
    """The PTX, registers and stack of what the launcher would run for arguments of this ``kind_of``."""
    import numba

    from gputree.kernels.jit import cuda_launch

    types = numba.int64, cuda_launch.type_of(kind)
    jitted, device = cuda_launch.dispatcher_of(kernel), SimpleNamespace(compute_capability=(9, 0))
    with (
        mock.patch("numba.cuda.dispatcher.get_current_device", lambda: device),
        mock.patch("numba.cuda.cudadrv.devices.get_context", lambda: SimpleNamespace(device=device)),
    ):
        build = import_module("numba.cuda.dispatcher")._Kernel
        library = build(jitted.py_func, types, **jitted.targetoptions)._codelibrary
        ptx, cubin = library.get_lto_ptx(), bytes(library.get_cubin().code)
    # Records of the cubin's .nv.info: a format, an attribute, a length, a function and the value.
    registers, stack = (
        max(
            int.from_bytes(value, "little")
            for value in re.findall(rb"(?s)\x04%b\x08\x00.\x00{3}(....)" % name, cubin)
        )
        for name in (b"\x2f", b"\x11")
    )
    return SimpleNamespace(ptx=ptx, registers=registers, stack_bytes=stack)
