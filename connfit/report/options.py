"""How a report is to be written."""

from connfit.config import FORMATS as FORMATS
from connfit.config import ReportOptions as ReportOptions
