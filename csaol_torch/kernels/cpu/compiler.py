"""From a trace to machine code, through llvmlite. That is quick, so nothing is kept on disk."""

import ctypes
import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from llvmlite import binding as llvm
from llvmlite import ir

from .simd import Code, Machine
from .symbols import INDEX

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


class Routine(NamedTuple):
    """`call` takes the address of the arguments, and releases the GIL. `engine` owns the code."""

    address: int
    call: Callable[[int], None]
    engine: Any


@functools.cache
def _features() -> str:
    try:
        return llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot read them on every platform
        return ""


@functools.cache
def host(itemsize: int) -> Machine:
    """This processor's vector unit."""
    features = _features().split(",")
    if "+avx512f" in features:
        return Machine(itemsize, 64, 32)
    if "+avx" in features:
        return Machine(itemsize, 32, 16)
    return Machine(itemsize, 16, 16 if "+sse2" in features else 32)


@functools.cache
def routine(trace: Callable[[Code, Any], None], shape: Hashable, machine: Machine) -> Routine:
    """Compile `trace(code, shape)`."""
    traced = ir.Module(context=ir.Context())
    code = Code(ir.Function(traced, ir.FunctionType(ir.VoidType(), [INDEX]), "entry"), machine)
    trace(code, shape)
    code.builder.ret_void()

    target = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        llvm.get_host_cpu_name(), _features(), opt=2, jit=True
    )
    module = optimised(traced, target)
    engine = llvm.create_mcjit_compiler(module, target)
    engine.finalize_object()
    address = engine.get_function_address("entry")
    return Routine(address, ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address), engine)


def optimised(traced: ir.Module, target: Any) -> Any:
    traced.triple, traced.data_layout = target.triple, str(target.target_data)
    module = llvm.parse_assembly(str(traced), llvm.create_context())
    module.verify()
    # The trace has chosen its vectors and its unrolling.
    tuning = llvm.create_pipeline_tuning_options(speed_level=1)
    tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False
    passes = llvm.create_pass_builder(target, tuning)
    passes.getModulePassManager().run(module, passes)
    return module
