"""Every private use of Numba. pyproject.toml caps it at the versions tested."""

import inspect
import pickle
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import llvmlite
import numba
import numpy as np
from numba import types
from numba.core import caching, cgutils, compiler, event, serialize
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, type_callable

from gputree.kernels.jit.structured import Structured
from gputree.runtime import compiling, kernel_cache

# Without the runtime, passing an array costs no atomic reference count.
OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

check_index = cgutils.do_boundscheck  # (context, builder, index, length)
tuple_type = types.BaseTuple.from_types  # (the items' types, the tuple's class)


def abbreviated(named: Any) -> Any:
    """A named tuple's type. Its own name spells out every item, and would be in each parameter's symbol."""
    named.name = f"{named.instance_class.__name__}_{kernel_cache.digest([*map(str, named)])}"
    return named


class _CpuFiles(caching.NullCache):
    """A checked file for each signature. Numba's own cache trusts its files, and fails if it cannot write."""

    def __init__(self, dispatcher: Any) -> None:
        self.name, self.context = dispatcher.py_func.__qualname__, dispatcher.targetctx

    def versions(self) -> tuple[Any, ...]:
        return numba.__version__, llvmlite.__version__, numba.config.BOUNDSCHECK

    def file(self, signature: Any) -> str:
        machine = self.context.codegen().magic_tuple()
        return f"{self.name}-{kernel_cache.digest([*map(str, signature)], machine, self.versions())}.nbc"

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        content = kernel_cache.read(self.file(signature))
        return content and self.rebuild(pickle.loads(content))

    def save_overload(self, signature: Any, result: Any) -> None:
        kernel_cache.write(self.file(signature), serialize.dumps(self.reduce(result)))

    def reduce(self, result: Any) -> Any:
        return result._reduce()

    def rebuild(self, parts: Any) -> Any:
        return compiler.CompileResult._rebuild(self.context, *parts)


class _CudaFiles(_CpuFiles):
    def versions(self) -> tuple[Any, ...]:
        return *super().versions(), import_module("numba_cuda").__version__

    def reduce(self, result: Any) -> Any:
        return result._reduce_states()

    def rebuild(self, parts: Any) -> Any:
        return import_module("numba.cuda.dispatcher")._Kernel._rebuild(**parts)


class _Checkpoint(event.Listener):
    """Between two passes of the compiler, where it can stop without harm."""

    def on_start(self, _: Any) -> None:
        compiling.stop_if_abandoned()

    def on_end(self, _: Any) -> None:
        pass


def manage_on_cpu(dispatcher: Any, build_elsewhere: Callable[[Any], Callable[[], object]]) -> None:
    """Leave each new signature to ``compiling.obtain``."""
    files = dispatcher._cache = _CpuFiles(dispatcher)
    load_or_compile = dispatcher.compile

    def obtain(signature: Any) -> Any:
        def build() -> Any:
            with event.install_listener("numba:run_pass", _Checkpoint()):
                return load_or_compile(signature)

        return compiling.obtain(files.file(signature), build, build_elsewhere(signature))

    dispatcher.compile = obtain


def specialise_on_cuda(
    dispatcher: Any, signature: Any, gpu: Any, build_elsewhere: Callable[[], object]
) -> Any:
    """Load or compile a new dispatcher's one signature. Returns the function that the driver launches."""
    files = dispatcher._cache = _CudaFiles(dispatcher)

    def build() -> Any:
        with gpu:  # each thread has a current device of its own
            return dispatcher.compile(signature)._codelibrary.get_cufunc()

    with gpu:
        return compiling.obtain(files.file(signature), build, build_elsewhere)


def cuda_parameters(arguments: tuple[Any, ...]) -> list[int]:
    """The bits of the parameters that Numba flattens a CUDA kernel's arguments into."""
    bits: list[int] = []
    for each in arguments:
        match each:
            case tuple():
                bits += cuda_parameters(each)
            case Structured(words, dtype):
                bits += 0, 0, len(words), dtype.itemsize, words.data.ptr, len(words), dtype.itemsize
            case float():
                bits.append(int(np.float64(each).view(np.int64)))
            case int() | np.generic():
                bits.append(int(each))
            case _:
                bits += 0, 0, each.size, each.itemsize, each.data.ptr, *each.shape, *each.strides
    return bits


class _LinkOnly(JITCodeLibrary):
    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if self.name in function.name and function.blocks and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def section[Function: Callable[..., Any]](function: Function, inlined: bool = True) -> Function:
    """Like ``compile.inline``, for a function that gets machine code only as part of a CPU kernel.

    Numba optimises and assembles each function together with all that it calls. In a kernel five calls deep,
    the innermost code would be compiled five times, and only the last copy would ever run.
    """
    options = {"forceinline": inlined, "no_cpython_wrapper": True}

    @cache
    def compiled(argument_types: tuple[Any, ...]) -> Any:
        flags, target = compiler.Flags(), cpu_target.target_context
        cpu_target.options.parse_as_flags(flags, OPTIONS | options)
        flags.no_compile = True
        library = _LinkOnly(target.codegen(), function.__name__)
        return compiler.compile_extra(
            cpu_target.typing_context, target, function, argument_types, None, flags, {}, library
        )

    def signature_of(*argument_types: Any) -> Any:
        return compiled(tuple(map(types.unliteral, argument_types))).signature

    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = compiled(signature.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, arguments)

    vars(signature_of)["pysig"] = inspect.signature(function)
    type_callable(function)(lambda _: signature_of)
    lower_builtin(function, types.VarArg(types.Any))(call)
    return function


def large_section[Function: Callable[..., Any]](function: Function) -> Function:
    """A section that stays a call. Inlining it would slow both the compiler and its loops."""
    return section(function, inlined=False)
