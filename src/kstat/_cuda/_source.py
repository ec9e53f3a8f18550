"""Write the CUDA source for one program. Needs neither CuPy nor a GPU."""

import functools
import re
from collections.abc import Sequence
from importlib import resources
from typing import NamedTuple

import numpy as np

from kstat._points import FORMULAS, Operation, Points

UNROLLED_FEATURES = 16  # wider points share one compiled loop
TENSOR_FEATURES = 6  # from here the expansion beats subtracting
OWNER_THREADS = 128
MAX_METRICS = 40  # each is a tile in registers, and lengthens the compilation


class MetricShape(NamedTuple):
    """The template arguments of one metric in sweep.cu."""

    kind: int
    features: int  # 0 if known only at run time
    weighted: bool
    expand: bool
    smooth: bool


class Shape(NamedTuple):
    """All that the compiled code depends on. Bandwidths and other numbers are arguments."""

    single: bool
    metrics: tuple[MetricShape, ...]
    steps: tuple[tuple[Operation, int], ...]
    reduction: str
    sums: tuple[tuple[tuple[int, ...], bool], ...] = ()  # each one's factors, and if it has weights

    @property
    def n_parameters(self) -> int:
        return 2 * max(sum(operation == Operation.PROFILE for operation, _ in self.steps), 1)

    @property
    def is_light(self) -> bool:
        """Whether a thread's state fits in half the registers, so twice as many can run."""
        return len(self.metrics) == 1 and len(self.sums) <= 2

    @property
    def threads(self) -> int:
        return OWNER_THREADS * (4 if self.is_light else 2)


def shape_of(
    points: Points,
    reduction: str,
    sums: Sequence[tuple[tuple[int, ...], bool]] = (),
    *,
    tensor_cores: bool,
) -> Shape:
    metrics = []
    for step in points.steps:
        if step.operation == Operation.GIVEN:
            raise ValueError(
                "a Custom kernel is a Python function and cannot run on a GPU; use a built-in "
                "kernel, or pass host arrays under device='cpu'"
            )
        if step.scale is not None:
            d = len(step.scale)
            products = step.operation in (Operation.SQUARED, Operation.DOT)
            weighted = not products or bool((step.scale != step.scale[0]).any())
            expand = tensor_cores and products and d >= TENSOR_FEATURES and reduction != "PAIRED"
            features = d if d <= UNROLLED_FEATURES else 0
            metrics.append(MetricShape(step.operation, features, weighted, expand, step.smooth))
    if len(metrics) > MAX_METRICS:
        raise ValueError(
            f"this kernel is made of {len(metrics)} distances, and a GPU runs at most "
            f"{MAX_METRICS} (circle kernels and Sinc take one a column); use device='cpu'"
        )
    steps = tuple((step.operation, step.argument) for step in points.steps)
    return Shape(points.dtype == np.float32, tuple(metrics), steps, reduction, tuple(sums))


@functools.cache
def _formulas() -> str:
    """The CPU engine's own formulas, whose few Cython statements are also C++."""
    text = (resources.files("kstat._ext") / "formulas.pxd").read_text(encoding="utf-8")
    functions = []
    for signature, body in re.findall(
        r"^cdef inline (.*) noexcept nogil:\n((?: .*\n)+)", text, re.M
    ):
        code = re.sub(r"#.*", "", body)
        statements = re.split(r"^    (?:cdef |(?=return ))", code, flags=re.M)[1:]
        functions.append(f"INLINE {signature} {{ {'; '.join(map(str.strip, statements))}; }}")
    return "\n".join(functions)


def _evaluate(shape: Shape) -> tuple[str, int]:
    """The postfix program as straight-line code, and its number of outputs."""
    lines: list[str] = []
    stack: list[str] = []
    metric = parameter = 0
    for operation, argument in shape.steps:
        if operation == Operation.PROFILE:
            value = f"{FORMULAS[argument]}({stack.pop()}, p[{parameter}], p[{parameter + 1}])"
            parameter += 2
        elif operation == Operation.COPY:
            value = stack[-1 - argument]
        elif operation in (Operation.ADD, Operation.MULTIPLY):
            value = f"{stack.pop()} {'+' if operation == Operation.ADD else '*'} {stack.pop()}"
        else:
            value, metric = f"metrics[{metric}]", metric + 1
        stack.append(f"v{len(lines)}")
        lines.append(f"const real {stack[-1]} = {value};")
    lines += [f"outputs[{at}] = {name};" for at, name in enumerate(stack)]
    head = "INLINE void evaluate(const real* metrics, const real* p, real* outputs)"
    return f"{head} {{ {' '.join(lines)} }}", len(stack)


def _multiply(shape: Shape) -> str:
    lines = []
    for at, (factors, weighted) in enumerate(shape.sums):
        terms = [f"(term_type)outputs[{factor}]" for factor in factors]
        lines.append(f"terms[{at}] = {' * '.join(terms + [f'weights[{at}][row]'] * weighted)};")
    head = (
        "INLINE void multiply("
        "const real* outputs, const double* const* weights, int64 row, term_type* terms)"
    )
    return f"{head} {{ {' '.join(lines)} }}"


def source(shape: Shape) -> str:
    evaluate, n_outputs = _evaluate(shape)
    calls = (f"DO({at}, {', '.join(str(int(v)) for v in m)})" for at, m in enumerate(shape.metrics))
    constants = {
        shape.reduction: "",
        "real": "float" if shape.single else "double",
        # Group sums add eight values before widening. Products must not: HSIC's terms cancel.
        "term_type": "real" if shape.reduction == "GROUPS" else "double",
        "METRICS": len(shape.metrics),
        "PARAMETERS": shape.n_parameters,
        "OUTPUTS": n_outputs,
        "SUMS": max(len(shape.sums), 1),
        "SWEEPERS": shape.threads // OWNER_THREADS,
        "BLOCKS": 1,
        "EACH_METRIC(DO)": " ".join(calls),
    }
    template = (resources.files("kstat._cuda") / "sweep.cu").read_text(encoding="utf-8")
    program = "\n".join([_formulas(), evaluate, _multiply(shape)])
    head = "".join(f"#define {name} {value}\n" for name, value in constants.items())
    return head + template.replace("// <program>", program)
