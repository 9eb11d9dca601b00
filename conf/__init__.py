"""Hydra's config, installed as ``connfit.conf``: these files, and what ``connfit.config`` holds."""

from hydra.core.config_store import ConfigStore

from connfit.config import GROUPS, default_keys


def _register() -> None:
    store = ConfigStore.instance()
    store.store("settings", default_keys(), provider="connfit")
    for group, options in GROUPS.items():
        for name, keys in options.items():
            store.store(name, {"name": name, **keys}, group, provider="connfit")


_register()
