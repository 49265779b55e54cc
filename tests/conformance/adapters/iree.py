"""IREE, compiled for this CPU."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from gsrewrite.runtimes.adapter import Job, Session, require, version_of

_PACKAGES = "iree-base-compiler iree-base-runtime onnx"
_OLDEST_OPSET = 17  # it lacks the earlier versions of many operators


def load(job: Job) -> Session:
    compiler, runtime = require("iree.compiler", _PACKAGES), require("iree.runtime", _PACKAGES)
    importer = require("iree.compiler.tools.import_onnx.__main__", _PACKAGES)
    model = require("onnx", _PACKAGES).load(job.path, load_external_data=False)
    opset = max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    upgrade = ["--opset-version", str(_OLDEST_OPSET)] if opset < _OLDEST_OPSET else []
    importer.main(importer.parse_arguments([str(job.path), "-o", "model.mlir", *upgrade]))
    flags = ["--iree-llvmcpu-target-cpu=host", "--iree-input-demote-f64-to-f32=false"]
    try:
        program = compiler.compile_file(
            "model.mlir", target_backends=["llvm-cpu"], extra_args=flags
        )
    except compiler.CompilerToolError as error:
        raise RuntimeError("; ".join(re.findall("error: (.*)", str(error))) or str(error)) from None
    module = runtime.load_vm_flatbuffer(program, driver="local-sync")
    name = next(each for each in module.vm_module.function_names if not re.search(r"^__|\$", each))

    def run(feeds: Mapping[str, Any]) -> list[Any]:
        results = module[name](*(feeds[each] for each in job.inputs))
        return [np.array(each) for each in (results if len(job.outputs) > 1 else [results])]

    version = version_of("iree-base-compiler")
    return Session(f"IREE {version}, CPU", run, version=version)
