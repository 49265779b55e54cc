"""Stand-ins for the CUDA libraries, with which onnxruntime-gpu places nodes without a GPU.

Every function reports success, and all but a few do nothing else. So no value can be trusted.
"""

import re
import shutil
import subprocess

from gsrewrite.runtimes.adapter import Unavailable

ALLOCATE = "(void **memory, size_t size) { *memory = calloc(1, size + 1); return 0; }"
BODIES = {
    "cudaMalloc": ALLOCATE,
    "cudaMallocHost": ALLOCATE,
    "cudaGetDeviceCount": "(int *count) { *count = 1; return 0; }",
    "cudaGetDevice": "(int *device) { *device = 0; return 0; }",
    "cudnnGetVersion": "() { return 99900; }",
}


def build(environment):
    """Return the folder of libraries that the environment's CUDA provider asks for."""
    folder = environment / "stand-ins"
    if (folder / "built").exists():
        return folder
    if not (shutil.which("cc") and shutil.which("readelf")):
        raise Unavailable("the stand-ins for CUDA need Linux, with cc and readelf on PATH")
    (provider,) = environment.glob("lib/*/site-packages/*/capi/libonnxruntime_providers_cuda.so")
    listing = subprocess.check_output(["readelf", "-Wd", "--dyn-syms", provider], text=True)
    wanted = re.findall(r" UND (_*(?:cu|nvrtc)\w+)(?:@(\S+))?", listing)
    folder.mkdir(exist_ok=True)
    for library in re.findall(r"NEEDED.*\[(lib(?:cu|nv).*)\]", listing):
        # A symbol's version is the name of its library. The driver's symbols have none.
        names = [name for name, version in wanted if version in ("", library)]
        source = [f"long {name}{BODIES.get(name, '() { return 0; }')}" for name in names]
        (folder / "source.c").write_text("\n".join(["#include <stdlib.h>", *source, ""]))
        link = f"-Wl,-soname,{library},--default-symver"
        subprocess.check_call(
            ["cc", "-shared", "-fPIC", link, "-o", library, "source.c"], cwd=folder
        )
    (folder / "built").touch()
    return folder
