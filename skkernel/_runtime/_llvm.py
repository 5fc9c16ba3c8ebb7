"""Machine code from NumPy-like Python, through llvmlite. Importing this loads llvmlite.

A Python function is run once on `Value`s, and each operation on them writes down an instruction.
So Python's own `for`, `if` and `=` act while the code is written: they unroll, choose and name.
What is to happen when the code runs has its own notation:

    now = code.locals(total=0.0)              # total = 0.0
    with code.range(0, n) as i:               # for i in range(0, n):
        with code.when(x[i] > 0):             #     if x[i] > 0:
            now.total += x[i]                 #         total += x[i]
    with code.loop() as stop:                 # while True:
        stop(now.total < 1)                   #     if total < 1: break
        now.total /= 2                        #     total /= 2

A Value keeps the number that it had when it was made. Types never mix without `astype`, and no
index is checked. An operation that has no instruction here is a TypeError.
"""

import ctypes
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import binding, ir

from skkernel._runtime._elementary import ELEMENTARY
from skkernel._runtime._operand import Operand

I32, I64 = ir.IntType(32), ir.IntType(64)
# The builder's method for integers, and for floats.
INSTRUCTIONS = {
    np.add: ("add", "fadd"),
    np.subtract: ("sub", "fsub"),
    np.multiply: ("mul", "fmul"),
    np.divide: (None, "fdiv"),
    np.floor_divide: ("sdiv", None),
    np.left_shift: ("shl", None),
    np.right_shift: ("ashr", None),
    np.bitwise_and: ("and_", None),
    np.bitwise_or: ("or_", None),
    np.invert: ("not_", None),
}
LOGIC = np.bitwise_and, np.bitwise_or, np.invert
INTRINSICS = {np.absolute: "llvm.fabs", np.sqrt: "llvm.sqrt"}
COMPARISONS = {
    np.less: "<",
    np.less_equal: "<=",
    np.equal: "==",
    np.greater_equal: ">=",
    np.greater: ">",
}


@functools.cache
def host() -> tuple[str, str]:
    """The name and the features of this processor."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()


def vector_registers() -> tuple[int, int]:
    """The bytes in a vector register, and how many there are."""
    features = host()[1].split(",")
    if "+sse2" not in features:
        return 16, 32  # NEON
    return (64, 32) if "+avx512f" in features else (32 if "+avx2" in features else 16, 16)


def _type(dtype: Any, lanes: int = 0) -> Any:
    dtype = np.dtype(dtype)
    scalar = {"f4": ir.FloatType(), "f8": ir.DoubleType(), "b1": ir.IntType(1)}.get(dtype.str[1:])
    scalar = scalar or ir.IntType(8 * dtype.itemsize)
    return ir.VectorType(scalar, lanes) if lanes else scalar


class Value(Operand):
    """A number, or a vector of `lanes` numbers, in the code that is being written."""

    def __init__(self, code: "Code", value: Any, dtype: Any) -> None:
        self.code, self.ir, self.dtype = code, value, np.dtype(dtype)
        self.lanes = getattr(value.type, "count", 0)

    def apply(self, operation: Any, *arguments: Any) -> Any:
        if not all(isinstance(each, Value | int | float) for each in arguments):
            return NotImplemented
        code, build = self.code, self.code.builder
        if operation in ELEMENTARY:
            return ELEMENTARY[operation](*arguments)
        if operation in (np.maximum, np.minimum):  # keeps a NaN in the vector
            a, b = sorted(arguments, key=lambda each: -getattr(each, "lanes", -1))
            return np.where(a < b if operation is np.maximum else a > b, b, a)
        lanes = max(getattr(each, "lanes", 0) for each in arguments)
        if operation is np.where:
            condition, *arguments = arguments  # type: ignore[assignment]
        dtypes = {each.dtype for each in arguments if isinstance(each, Value)}
        dtype = dtypes.pop() if len(dtypes) == 1 else None
        if dtype is None or (dtype == np.bool_ and operation not in LOGIC):
            return NotImplemented
        operands = [code.value(each, dtype, lanes).ir for each in arguments]
        real = dtype.kind == "f"
        if operation is np.where and condition.dtype == np.bool_:
            return Value(code, build.select(condition.ir, *operands), dtype)
        if operation in COMPARISONS:
            compare = build.fcmp_ordered if real else build.icmp_signed
            return Value(code, compare(COMPARISONS[operation], *operands), bool)
        if operation in INTRINSICS:
            name = f"{INTRINSICS[operation]}.{f'v{lanes}' if lanes else ''}f{8 * dtype.itemsize}"
            return Value(code, code.intrinsic(name, operands[0].type, *operands), dtype)
        if method := INSTRUCTIONS.get(operation, (None, None))[real]:
            options = {"flags": ["contract"]} if real else {}  # allows fused multiply-adds
            return Value(code, getattr(build, method)(*operands, **options), dtype)
        return NotImplemented

    def view(self, dtype: Any) -> "Value":
        return Value(self.code, self.code.builder.bitcast(self.ir, _type(dtype, self.lanes)), dtype)

    def astype(self, dtype: Any) -> "Value":
        dtype, build = np.dtype(dtype), self.code.builder
        wider = dtype.itemsize > self.dtype.itemsize
        convert = {
            "bi": build.zext,
            "ii": build.sext if wider else build.trunc,
            "if": build.sitofp,
            "ff": build.fpext if wider else build.fptrunc,
        }[self.dtype.kind + dtype.kind]
        return Value(self.code, convert(self.ir, _type(dtype, self.lanes)), dtype)

    def halves(self) -> list["Value"]:
        build, half = self.code.builder, self.lanes // 2
        if half == 1:
            parts = [build.extract_element(self.ir, I32(lane)) for lane in (0, 1)]
        else:
            masks = (_type("i4", half)(list(range(first, first + half))) for first in (0, half))
            parts = [build.shuffle_vector(self.ir, self.ir, mask) for mask in masks]
        return [Value(self.code, part, self.dtype) for part in parts]

    def array(self, dtype: Any, lanes: int = 0) -> "Memory":
        """The numbers or vectors at this address."""
        return Memory(self, np.dtype(dtype), lanes)


class Memory:
    """An array in the code that is being written."""

    def __init__(self, address: Value, dtype: Any, lanes: int) -> None:
        self.address, self.dtype, self.lanes, self.code = address, dtype, lanes, address.code

    def __add__(self, index: Any) -> "Memory":
        """The same array from `index` on."""
        size = self.dtype.itemsize * (self.lanes or 1)
        return Memory(self.address + index * size, self.dtype, self.lanes)

    def vectors(self, lanes: int) -> "Memory":
        return Memory(self.address, self.dtype, lanes)

    def pointer(self, index: Any = 0) -> Any:
        build, element = self.code.builder, _type(self.dtype, self.lanes)
        start = build.inttoptr(self.address.ir, element.as_pointer())
        return build.gep(start, [self.code.value(index).ir])

    def __getitem__(self, index: Any) -> Value:
        value = self.code.builder.load(self.pointer(index), align=self.dtype.itemsize)
        return Value(self.code, value, self.dtype)

    def __setitem__(self, index: Any, value: Any) -> None:
        value = self.code.value(value, self.dtype, self.lanes).ir
        self.code.builder.store(value, self.pointer(index), align=self.dtype.itemsize)


class Locals:
    """The variables that loops and branches change, as attributes. Each keeps its first type."""

    def __init__(self, code: "Code", starts: dict[str, Any]) -> None:
        vars(self).update(_code=code, _slots={})
        for name, start in starts.items():
            start = start if isinstance(start, Value) else code.value(start, type(start))
            with code.builder.goto_entry_block():
                self._slots[name] = code.builder.alloca(start.ir.type), start.dtype, start.lanes
            setattr(self, name, start)

    def __getattr__(self, name: str) -> Any:
        slot, dtype, _ = self._slots[name]
        return Value(self._code, self._code.builder.load(slot), dtype)

    def __setattr__(self, name: str, value: Any) -> None:
        slot, dtype, lanes = self._slots[name]
        self._code.builder.store(self._code.value(value, dtype, lanes).ir, slot)


class Code:
    """The body of a function."""

    scratch: Callable[[], Value]
    """The address of new room for an array, in a `Native` function."""

    def __init__(self, function: Any) -> None:
        self.builder = ir.IRBuilder(function.append_basic_block())

    def value(self, value: Any, dtype: Any = np.int64, lanes: int = 0) -> Value:
        """A Python number or a Value, repeated in all lanes."""
        if not isinstance(value, Value):
            return Value(self, ir.Constant(_type(dtype, lanes), value), dtype)
        if value.lanes == lanes:
            return value
        first = self.builder.insert_element(_type(dtype, lanes)(None), value.ir, I32(0))
        repeated = self.builder.shuffle_vector(first, first, _type("i4", lanes)(None))
        return Value(self, repeated, dtype)

    def buffer(self, dtype: Any, lanes: int, count: int = 1) -> Memory:
        """Room on the stack for so many numbers or vectors."""
        with self.builder.goto_entry_block():
            slot = self.builder.alloca(_type(dtype), count * (lanes or 1))
            slot.align = 64
            return Value(self, self.builder.ptrtoint(slot, I64), np.int64).array(dtype, lanes)

    def stack(self, values: list[Value]) -> Value:
        """A vector of these numbers."""
        vector = _type(values[0].dtype, len(values))(None)
        for lane, value in enumerate(values):
            vector = self.builder.insert_element(vector, value.ir, I32(lane))
        return Value(self, vector, values[0].dtype)

    def intrinsic(self, name: str, result: Any, *operands: Any) -> Any:
        module, signature = self.builder.module, ir.FunctionType(result, [o.type for o in operands])
        function = module.globals.get(name) or ir.Function(module, signature, name)
        return self.builder.call(function, operands)

    def call(self, address: Any, *arguments: Any) -> Value:
        """Call the C function at this address with integers. The result is its `int`, if any."""
        signature = ir.FunctionType(I32, [I64] * len(arguments))
        function = self.builder.inttoptr(self.value(address).ir, signature.as_pointer())
        result = self.builder.call(function, [self.value(argument).ir for argument in arguments])
        return Value(self, result, np.int32)

    def locals(self, **starts: Any) -> Locals:
        return Locals(self, starts)

    def when(self, condition: Value) -> Any:
        return self.builder.if_then(condition.ir)

    @contextmanager
    def loop(self) -> Iterator[Callable[[Value], None]]:
        """An endless loop. Yields stop(condition), which leaves it."""
        build = self.builder
        body, after = build.append_basic_block(), build.append_basic_block()

        def stop(condition: Value) -> None:
            rest = build.append_basic_block()
            build.cbranch(condition.ir, after, rest)
            build.position_at_end(rest)

        build.branch(body)
        build.position_at_end(body)
        yield stop
        build.branch(body)
        build.position_at_end(after)

    @contextmanager
    def range(self, start: Any, stop: Any, step: Any = 1) -> Iterator[Value]:
        now = self.locals(counter=self.value(start))
        with self.loop() as leave:
            leave(now.counter >= stop)
            yield now.counter
            now.counter += step


class Function:
    """The machine code of write(code, *arguments), whose arguments are integers or addresses.

    A call releases the interpreter's lock.
    """

    def __init__(self, write: Callable[..., None], arguments: int) -> None:
        module = ir.Module()
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), [I64] * arguments), "run")
        code = Code(function)
        write(code, *(Value(code, argument, np.int64) for argument in function.args))
        code.builder.ret_void()

        name, features = host()
        target = binding.Target.from_triple(binding.get_process_triple())
        machine = target.create_target_machine(name, features, opt=2, jit=True)
        parsed = binding.parse_assembly(str(module))
        parsed.verify()
        # The code is already vectorised. LLVM's whole pipeline would only take time.
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_loop_rotate_pass()
        passes.run(parsed, binding.create_pass_builder(machine, binding.PipelineTuningOptions()))
        self.engine = binding.create_mcjit_compiler(parsed, machine)  # owns the machine code
        self.engine.finalize_object()
        self.address = self.engine.get_function_address("run")
        self.call = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * arguments)(self.address)
