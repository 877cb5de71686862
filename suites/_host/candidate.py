"""Imports a candidate module, and calls its functions as the contract describes them."""

import functools
import importlib
import importlib.util
import pkgutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from normcheck.impl._toolchain import BuildError
from normcheck.suites._call import ARRAYS, Call
from normcheck.suites._host import layouts
from normcheck.suites._host.frameworks import FRAMEWORKS, Pullback
from normcheck.suites._ops import FUNCTIONS, OPS, Op
from normcheck.suites._usages import frozen

AUTODIFF = "autodiff"
REDUCE_ALL = "reduce_all"

_BUILT_IN_FOLDER = Path(__file__).parent.parent / "candidates"
_EXTRAS = {"keras": "keras", "torch": "torch", "jax": "jax", "onnxruntime": "onnxruntime"}


class CandidateError(Exception):
    """The candidate cannot be used at all. The message says why."""


@dataclass(frozen=True)
class Case:
    """What a candidate's `supports` is asked about."""

    op: str
    shape: tuple[int, ...]
    dtype: str
    param_dtype: str
    scale: bool
    center: bool
    epsilon: float
    contiguous: bool
    aligned: bool
    device: str
    reduction: str | None
    abs: bool


def case_of(call: Call, device: str) -> Case:
    placed = [(array, call.layouts.get(name, "")) for name, array in call.arrays.items()]
    return Case(
        op=call.op,
        shape=call.shape,
        dtype=call.x.dtype.name,
        param_dtype=call.param_dtype,
        scale=call.gamma is not None,
        center=call.beta is not None,
        epsilon=call.epsilon,
        contiguous=all(layouts.is_contiguous(a.shape, layout) for a, layout in placed),
        aligned=all(layouts.is_aligned(a, layout) for a, layout in placed),
        device=device,
        reduction=call.reduction,
        abs=call.abs,
    )


def built_in_names() -> list[str]:
    modules = pkgutil.iter_modules([str(_BUILT_IN_FOLDER)])
    return sorted(m.name.replace("_", "-") for m in modules if not m.name.startswith("_"))


class Candidate:
    def __init__(self, spec: str, device: str, had_no_namesake: bool = False) -> None:
        """`had_no_namesake` is from before a revision's folders were put on the module path."""
        self.module = _import(spec, had_no_namesake)
        self.device = device
        name = getattr(self.module, "FRAMEWORK", "numpy")
        if not isinstance(name, str) or name not in FRAMEWORKS:
            raise CandidateError(f"FRAMEWORK is {name!r}; use one of {', '.join(FRAMEWORKS)}")
        self.overwrites = self._names("OVERWRITES", (), ARRAYS)
        devices = self._names("DEVICES", ("cpu", "gpu"), ("cpu", "gpu"))
        if device not in devices:
            raise CandidateError(f"it does not run with --device {device}")
        try:
            self.framework = FRAMEWORKS[name](device)
            self.device_name = self.framework.device_name()
        except (ImportError, RuntimeError) as error:
            raise CandidateError(f"FRAMEWORK is {name!r}, but: {error}") from None
        self.routes = {op.name: routes for op in OPS.values() if (routes := self._routes(op))}
        if not self.routes:
            raise CandidateError(f"it defines none of the functions {', '.join(FUNCTIONS)}")

    def supports(self, call: Call) -> bool:
        return not hasattr(self.module, "supports") or self.accepts(case_of(call, self.device))

    def accepts(self, case: Case) -> bool:
        return not hasattr(self.module, "supports") or bool(self.module.supports(case))

    def get_ready(self, call: Call, route: str) -> None:
        """Sets the framework up for that call. It comes before the arrays are uploaded."""
        op = OPS[call.op]
        self.framework.expect(call.arrays.values())
        self.framework.set_inference(route == op.name and op.outputs == ("y",) and not call.usage)

    def skips_training(self, call: Call) -> bool:
        """Whether no gradient's case gives this forward function inputs that need a gradient."""
        return self.routes.get(f"{call.op}_grad") != [AUTODIFF]

    def invoke(
        self,
        op: Op,
        route: str,
        values: Mapping[str, Any],
        between: Callable[[], Any] | None = None,
        compiled: Any = None,
    ) -> dict[str, Any]:
        """The outputs by name. `between` runs before the backward pass; `compiled` is for `vjp`."""
        if route == REDUCE_ALL:
            return {
                "value": self.module.reduce_all(values["x"], values["abs"])[values["reduction"]]
            }
        if route == op.name:
            if between:
                between()
            return named(self.direct(op, values), op)
        y, pullback = self.vjp(op, route, values, compiled)
        if not op.forward:
            return {"y": y}
        if between:
            between()
        return {"y": y, **named(pullback(values["dy"]), op)}

    def direct(self, op: Op, values: Mapping[str, Any]) -> Any:
        return getattr(self.module, op.name)(*(values[a] for a in op.arguments))

    def vjp(
        self, op: Op, route: str, values: Mapping[str, Any], compiled: Any = None
    ) -> tuple[Any, Pullback]:
        """Autodiff goes through `compiled`, if given: the forward function of the arrays alone."""
        forward = OPS[op.forward or op.name]
        if route != AUTODIFF:
            result = getattr(self.module, route)(*(values[a] for a in forward.arguments))
            if not (isinstance(result, tuple | list) and len(result) == 2 and callable(result[1])):
                raise TypeError(f"{route} must return y and a function of dy")
            return result[0], result[1]

        given = [a for a in forward.arguments if a in ARRAYS and values[a] is not None]
        present = [a for a in given if a not in frozen(values["usage"])]

        def function(*tensors: Any) -> Any:
            arrays = {a: values[a] for a in given} | dict(zip(present, tensors, strict=True))
            for name in arrays.keys() & self.overwrites:
                arrays[name] = self.framework.writable(arrays[name])
            return compiled(arrays) if compiled else self.direct(forward, {**values, **arrays})

        y, pullback = self.framework.vjp(function, [values[a] for a in present], values["usage"])

        def named_pullback(dy: Any) -> list[Any]:
            gradients = dict(zip((f"d{a}" for a in present), pullback(dy), strict=True))
            return [gradients.get(name) for name in op.outputs]

        return y, named_pullback

    def _routes(self, op: Op) -> list[str]:
        """The functions that give `op`. Each is judged."""
        vjp = f"{op.forward or op.name}_vjp"
        found = [name for name in (op.name, vjp) if self._defines(name)]
        if "reduction" in op.arguments:
            return [name for name in (op.name, REDUCE_ALL) if self._defines(name)]
        if not op.forward:
            return found[:1]  # A vjp's y is judged with its gradients anyway.
        if not found and self.framework.has_autodiff and self._defines(op.forward):
            return [AUTODIFF]
        return found

    def _defines(self, name: str) -> bool:
        value = getattr(self.module, name, None)
        # `from functools import reduce` and `from einops import reduce` define no kernel.
        is_einops = str(getattr(value, "__module__", "")).startswith("einops.")
        return callable(value) and value is not functools.reduce and not is_einops

    def _names(self, attribute: str, default: Any, allowed: tuple[str, ...]) -> tuple[str, ...]:
        value = getattr(self.module, attribute, default)
        names = tuple(value) if isinstance(value, tuple | list | set | frozenset) else (value,)
        if any(name not in allowed for name in names):
            raise CandidateError(f"{attribute} is {value!r}, but may name only {allowed}")
        return names


def named(result: Any, op: Op) -> dict[str, Any]:
    if len(op.outputs) == 1:
        if isinstance(result, tuple):
            raise TypeError(f"{op.name} must return {op.outputs[0]} alone, not a tuple")
        return {op.outputs[0]: result}
    if not isinstance(result, tuple | list) or len(result) != len(op.outputs):
        raise TypeError(f"{op.name} must return {', '.join(op.outputs)}")
    return dict(zip(op.outputs, result, strict=True))


def _import(spec: str, had_no_namesake: bool) -> Any:
    if spec in built_in_names():
        return _import_built_in(spec)
    if spec.startswith(("faulty:", "sound:")):
        kernels = importlib.import_module("normcheck.suites.catalogue").KERNELS
        if spec not in kernels:
            raise CandidateError("no such kernel in the catalogue; `normcheck selftest` lists them")
        return kernels[spec].as_module()
    path = Path(spec).expanduser()
    if path.is_file():
        return _import_file(path.resolve(), had_no_namesake)
    if spec.endswith(".py") or not all(part.isidentifier() for part in spec.split(".")):
        raise CandidateError(
            f"no such file. The built-in candidates: {', '.join(built_in_names())}"
        )
    sys.path.insert(0, str(Path.cwd()))
    try:
        return importlib.import_module(spec)
    except ModuleNotFoundError as error:
        if not f"{spec}.".startswith(f"{error.name}."):
            raise
        raise CandidateError(
            f"no such file or module. The built-in candidates: {', '.join(built_in_names())}"
        ) from None


def _import_built_in(name: str) -> ModuleType:
    try:
        return importlib.import_module(f"normcheck.suites.candidates.{name.replace('-', '_')}")
    except BuildError as error:
        raise CandidateError(str(error)) from None
    except ModuleNotFoundError as error:
        extra = _EXTRAS.get(name.partition("-")[0])
        target = f"'.[{extra}]'" if extra else "."
        raise CandidateError(
            f"it needs the package {error.name}. Install it with `pip install {error.name}`, "
            f"or in a clone of normcheck with `pip install {target}`"
        ) from None


def has_no_namesake(spec: str) -> bool:
    name = Path(spec).stem
    other = importlib.util.find_spec(name) if _is_unused(name) else None
    return not (other and other.origin)


def _is_unused(name: str) -> bool:
    return name.isidentifier() and name not in sys.modules


def _import_file(path: Path, had_no_namesake: bool) -> ModuleType:
    # Its neighbours are importable, as for a script. A file named torch.py must not hide torch.
    name = path.stem
    is_free = _is_unused(name)
    other = importlib.util.find_spec(name) if is_free else None
    if other and other.origin and Path(other.origin).resolve() == path:
        other = None
    is_free = is_free and not (other and other.origin)
    module = ModuleType(name if is_free and not other else "normcheck_candidate")
    module.__file__ = str(path)
    if is_free and other:  # A mere folder of that name, often the file's own.
        _lend_names(module, importlib.import_module(name))
    sys.modules[module.__name__] = module
    # A namesake that only a revision sees must not give the gate's sides different neighbours.
    if is_only_here := bool(had_no_namesake and other and other.origin):
        sys.meta_path.insert(0, _Pinned(other))
    sys.path.insert(0 if is_free or is_only_here else len(sys.path), str(path.parent))
    # No bytecode cache: it would miss an edit that keeps the size, within the same second.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


@dataclass(frozen=True)
class _Pinned:
    """Finds one module where it was found before the module path changed."""

    spec: Any

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        return self.spec if name == self.spec.name else None


def _lend_names(file: ModuleType, folder: ModuleType) -> None:
    """They share a name. As one module, a submodule's import would replace the file's function."""

    def attribute(name: str) -> Any:
        if name == "__all__":
            return getattr(file, name, [each for each in vars(file) if not each.startswith("_")])
        if name.startswith("__") or importlib.util.find_spec(f"{folder.__name__}.{name}"):
            raise AttributeError(name)
        return getattr(file, name)

    vars(folder)["__getattr__"] = attribute
