"""From the findings of format 3 to those of format 4.

The files are laid out alike. What differs is the method behind the verdict, which cannot be applied
again, because a run's folder does not hold its data.
"""

from connfit.findings import Findings

_EARLIER = (
    "This run's verdict is from an earlier method, which compared random halves of each layer. It "
    "can report a false change if cells were recorded together, and it tested no modes. Run it "
    "again for today's tests."
)


def upgraded(findings: Findings) -> Findings:
    """The findings with their verdict marked, unless they have none or it is marked already."""
    if "outcome" not in findings.texts or "verdict_method" in findings.texts:
        return findings
    return findings | Findings(texts={"verdict_method": "earlier"}, notes=[_EARLIER])
