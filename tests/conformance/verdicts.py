"""Hold what `gsrewrite check` says of each probe against what the runtime does with it."""

from dataclasses import dataclass

import gsrewrite
from tests.conformance.judge import Result
from tests.conformance.probes import probes

# What each verdict foretells. "unproven" foretells nothing.
FORETOLD = {
    "runs": {"right", "placed", "builds"},
    "rejected": {"rejected", "crashed"},
    "wrong": {"wrong", "ties"},
    "cpu": {"on CPU"},
}


@dataclass(frozen=True)
class Finding:
    probe: str
    verdict: str
    result: Result
    fault: str  # "" if they agree

    def __str__(self):
        return f"{self.fault or 'agreed'}: {self.probe}: check says {self.verdict}; {self.result}"


def hold(bench, only="", every=1):
    version = ".".join(bench.session.version.split(".")[:3])
    builds_with_rtx = bench.session.where.startswith("tensorrt_rtx")
    target = f"{'tensorrt-rtx' if builds_with_rtx else bench.runtime.target}@{version}"
    for name, make in [item for item in probes().items() if only in item[0]][::every]:
        case = make()
        samplers = gsrewrite.check(case.model, target=target).samplers
        (verdict,) = {sampler.native for sampler in samplers}
        result = bench.judge(case)
        yield Finding(name, verdict, result, fault(verdict, result, bench.stand_ins))


def fault(verdict, result, only_placed=False):
    if verdict == "unproven" or result.verdict in FORETOLD[verdict]:
        return ""
    if verdict == "runs":
        return "false pass"
    if only_placed and (result.verdict == "on CPU" or (verdict == "wrong" and result.passed)):
        return ""  # what else is amiss would show only in the values
    return "false alarm" if result.passed else "wrong cause"
