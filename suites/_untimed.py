"""The gate's verdict on a case that one side, or both, gave no time for."""

from dataclasses import dataclass

from normcheck.suites._contestant import NOT_PROVIDED
from normcheck.suites._judge import FAILED, PASSED, Verdict


@dataclass(frozen=True)
class Standing:
    """That of one side, after a visit."""

    verdict: Verdict
    can_run: bool
    is_expected_to_fail: bool

    @property
    def is_excused(self) -> bool:
        return self.verdict.status == FAILED and self.is_expected_to_fail

    @property
    def counts(self) -> bool:
        return self.can_run and (self.verdict.status == PASSED or self.is_excused)


def hangs_on_memory(base: Standing, head: Standing) -> bool:
    """Whether more memory could change the verdict. Any other failure of HEAD stands."""
    if head.verdict.lacks_memory:
        return not head.is_expected_to_fail
    return base.verdict.lacks_memory and head.counts


def shortage(base: Standing, head: Standing) -> str:
    """Once each side has run alone: why the machine is to blame, if it is."""
    if base.counts and head.counts:
        return "this machine has too little memory for both sides at once"
    if head.verdict.lacks_memory and not base.counts:
        whom = "either side" if base.verdict.lacks_memory else "HEAD"
        return f"this machine has too little memory for {whom}"
    return ""


def judge_untimed(base: Standing, head: Standing) -> tuple[str, str]:
    """The verdict and its message."""
    old, new = base.verdict, head.verdict
    if head.counts:
        return "new", f"BASE: {old.status}. {old.message}"
    if head.is_expected_to_fail and (new.status == FAILED or base.counts):
        return "expected failure", f"HEAD: {new.status}. {new.message}"
    if new.status == FAILED:
        return "wrong", f"HEAD: {new.message}"
    if base.counts or old.status == FAILED or (old.lacks_memory and not new.lacks_memory):
        return "missing", f"HEAD: {new.status}. {new.message}"
    return "absent" if old.status == new.status == NOT_PROVIDED else new.status, "on both sides"
