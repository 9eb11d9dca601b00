"""How a report is to be written."""

from collections.abc import Sequence
from dataclasses import dataclass

from connfit._validation import check_choice, check_count, check_flag
from connfit.errors import InputError

FORMATS = ("png", "svg", "pdf")


@dataclass(frozen=True)
class ReportOptions:
    """Whether to draw the figures, the formats of their files, and the dots per inch of a PNG."""

    figures: bool = True
    formats: Sequence[str] = ("png",)
    dpi: int = 110

    def __post_init__(self) -> None:
        check_flag("report.figures", self.figures)
        check_count("report.dpi", self.dpi, 30)
        if self.dpi > 1200:
            raise InputError("report.dpi can be at most 1200. For more, use report.formats=[pdf].")
        listed = isinstance(self.formats, list | tuple)
        object.__setattr__(self, "formats", tuple(self.formats) if listed else (self.formats,))
        for name in self.formats:
            check_choice("report.formats", name, FORMATS)
