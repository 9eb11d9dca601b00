from connfit.config import Config as Resampling  # noqa: F401
