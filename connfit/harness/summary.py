"""The summary that a run prints."""

from connfit.report.summary import summary

__all__ = ["summary"]
