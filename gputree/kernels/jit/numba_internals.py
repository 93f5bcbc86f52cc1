"""Every private use of Numba. pyproject.toml caps it at the versions tested."""

import inspect
from functools import cache
from pathlib import Path
from typing import Any

from numba import types
from numba.core import cgutils, compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, type_callable

from gputree.formulas.elementwise import Function

# Without the runtime, passing an array costs no atomic reference count.
OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

check_index = cgutils.do_boundscheck  # (context, builder, index, length)
tuple_type = types.BaseTuple.from_types  # (the items' types, the tuple's class)


def cache_folder(dispatcher: Any) -> str | None:
    return dispatcher.stats.cache_path


def is_cached(folder: str, name: str) -> bool:
    return any(Path(folder).glob(f"*{name}*.nbc"))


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


def section(function: Function, inlined: bool = True) -> Function:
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


def large_section(function: Function) -> Function:
    """A section that stays a call. Inlining it would slow both the compiler and its loops."""
    return section(function, inlined=False)
