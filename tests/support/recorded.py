"""PyTorch's exports and answers, stored so that the tests that need them run without PyTorch.

A result is stored under a digest of the function's source, its helpers' and its arguments. So a
changed test reads no stale result: it calls PyTorch instead, or is skipped.
`python fixtures/record.py` stores them all again.
"""

import hashlib
import inspect
import io
import lzma
import os
import re
from functools import cache, partial, wraps

import numpy as np
import onnx

from tests.support.paths import FIXTURES

RECORD_TO = "GSREWRITE_RECORD_TO"  # the variable that names a folder for new results


def recorded(function):
    """Decorate a function that calls PyTorch and returns an array or a model."""

    @wraps(function)
    def replay(*args, **options):
        call = inspect.signature(function).bind(*args, **options)
        call.apply_defaults()
        digest = hashlib.sha256(_describe([function, call.arguments]).encode()).hexdigest()[:10]
        subject = getattr(args[0], "func", args[0])
        key = f"{getattr(subject, '__name__', function.__name__)}-{digest}"
        if folder := os.environ.get(RECORD_TO):
            return _save(function(*args, **options), os.path.join(folder, key))
        if key in stored():
            return stored()[key].copy()
        if f"{key}.onnx" in stored():
            return onnx.load_from_string(stored()[f"{key}.onnx"].tobytes())
        return function(*args, **options)

    return replay


def _describe(value):
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
    if isinstance(value, partial):
        return _describe([value.func, value.args, value.keywords])
    if inspect.isfunction(value):
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        source = inspect.getsource(value)
        called = map(value.__globals__.get, sorted(set(re.findall(r"(\w+)\(", source))))
        helpers = [f for f in called if inspect.isfunction(f) and f.__module__ == value.__module__]
        helpers = [f for f in helpers if f.__name__ != value.__name__]
        return re.sub(r"[\s,]", "", source) + _describe([captured, helpers])
    if isinstance(value, dict):
        return _describe(list(value.items()))
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_describe, value))}]"
    return str(value)


@cache
def stored():
    archive = lzma.decompress((FIXTURES / "recorded.npz.xz").read_bytes())
    return dict(np.load(io.BytesIO(archive)))


def _save(result, stem):
    if isinstance(result, onnx.ModelProto):
        onnx.save(result, f"{stem}.onnx")
    else:
        np.save(f"{stem}.npy", result)
    return result
