"""An adapter whose inputs stay on the device. It runs in a worker, which can be stopped."""

from dataclasses import replace

from gsrewrite.runtimes import onnxruntime
from gsrewrite.runtimes.adapter import require

GLIMPSE = "glimpse"  # one element of the output


def load(job, provider, memory):
    """Running takes no feeds: those of the job are bound. It waits for the device and no more."""
    opened, ort = onnxruntime.open_on(provider, job), require("onnxruntime", provider.package)
    (feeds,), binding = job.samples, opened.native.io_binding()
    values = {name: ort.OrtValue.ortvalue_from_numpy(x, memory, 0) for name, x in feeds.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    # Some devices return before they are done. To bring one element home, they must finish.
    for name in job.outputs:
        binding.bind_output(name, "cpu" if name == GLIMPSE else memory)
    quietly = ort.RunOptions()
    quietly.log_severity_level = 4

    def run(request, keep=values):
        opened.native.run_with_iobinding(binding, quietly)
        return binding.copy_outputs_to_cpu() if request.get("fetch") else []

    return replace(opened.session, run=run)
