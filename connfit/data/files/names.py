from connfit.data.names import *  # noqa: F403
