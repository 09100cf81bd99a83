"""The `kernel` decorator: numba compilation with a disk cache that can only save time.

Numba's own cache raises when no folder is writable or a file is truncated, and goes stale when
a function in another file changes. Each of those costs one compilation here, and nothing more.
"""

import contextlib
import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])


@cache
def _sources_digest() -> str:
    sources = [Path(__file__), *sorted((Path(__file__).parent / "features").rglob("*.py"))]
    sources.append(Path(__file__).parent / "model" / "windows.py")
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


class _ForgivingCache(FunctionCache):  # type: ignore[misc]
    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return super()._index_key(signature, codegen), _sources_digest(), numba.config.BOUNDSCHECK

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # The public method first loads all that a compilation needs: a third of our start.
            return self._load_overload(signature, context)
        except Exception:
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(signature, compiled)


class _InnerCode(JITCodeLibrary):  # type: ignore[misc]
    """Code that only runs as part of a kernel, which optimises and assembles it.

    Numba would also do both at each level of calls, which doubles the first run's wait.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _InnerCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        context = self.state.targetctx  # each compilation has a copy of its own
        self.state.library = _InnerCode(context.codegen(), function.__name__)
        # Numba never calls this entry point. It only wants a built-in function, to use as a key.
        context.get_executable = lambda *_: object().__sizeof__
        return super().compile_extra(function)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile an entry point. It releases the GIL, and may not allocate."""
    compiled = numba.njit(function, nogil=True, error_model="numpy", _nrt=False)
    with contextlib.suppress(RuntimeError):
        compiled._cache = _ForgivingCache(function)
    return cast(Function, compiled)


def step[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call, into each place that calls it."""
    return _for_kernels(function, forceinline=True)


def routine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a large or seldom needed function that only kernels call."""
    return _for_kernels(function, forceinline=False)


def _for_kernels[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    options["pipeline_class"] = _InnerCompiler
    options["fastmath"] = {"reassoc"}  # lets sums be vectorised
    compiled = numba.njit(function, error_model="numpy", _nrt=False, **options)
    # Numba would compile it again for each constant that is passed.
    template = compiled.get_call_template
    compiled.get_call_template = lambda given, named: template(
        [*map(numba.types.unliteral, given)], named
    )
    return cast(Function, compiled)


def _prefetch(_typing: Any, table: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        array = context.make_array(table)(context, builder, arguments[0])
        offset = builder.mul(arguments[1], builder.extract_value(array.strides, 0))
        address = cgutils.pointer_add(builder, array.data, offset, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read, keep_near, data = map(cgutils.int32_t, (0, 3, 1))
        builder.call(function, [address, read, keep_near, data])
        return context.get_dummy_value()

    return numba.void(table, row), generate


prefetch: Callable[[Any, Any], None] = intrinsic(_prefetch)
"""Start loading `table[row]` into the processor's cache."""


def _eight_bytes(_typing: Any, data: Any, place: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        start = context.make_array(data)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(start, [arguments[1]]), ir.IntType(64).as_pointer())
        return builder.load(address, align=1)

    return numba.uint64(data, numba.int64), generate


eight_bytes: Callable[[Any, int], int] = intrinsic(_eight_bytes)
"""Reads `data[place : place + 8]` as one number, whose lowest byte is the first."""


def _trailing_zeros(_typing: Any, number: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return numba.int64(numba.uint64), generate


trailing_zeros: Callable[[int], int] = intrinsic(_trailing_zeros)
"""Counts the zero bits below a number's lowest one."""

at: Callable[[Any], int] = numba.uint64
"""Marks an index as never negative, which spares numba's wrap-around on every access."""

narrow: Callable[[Any], int] = numba.int32
"""Keeps a number in 32 bits, so that a vectorised loop handles twice as many at once."""
