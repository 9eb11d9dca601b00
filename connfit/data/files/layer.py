"""The path under which the manual names ``Layer``."""

from connfit.data.layer import Layer as Layer
