"""Format versions of work directories and models, and the migration of their JSON documents."""

from typing import Any

FORMAT_VERSION = 2
"""The version that this release writes."""

ADDED_SETTINGS: dict[int, dict[str, Any]] = {
    2: {
        "labels.exhaustive": True,
        "structure.search": "neighbours",
        "structure.unit": "video",
        "structure.margin": 0.0,
        "structure.temperature": 1.0,
        "loss.progress": 0.0,
        "model.pooling": 1,
        "inference.selection": False,
        "inference.order_weight": 0.8,
        "model.group_weighting": False,
    },
}
"""By version: each `section.name` setting that it added, with the value that reproduces earlier versions."""

CHANGED_DEFAULTS: dict[int, dict[str, Any]] = {
    2: {
        "model.centring": 0.0,
        "labels.generator": "transport",
        "structure.anchors": 8,
        "structure.suppression": 0.01,
        "structure.deformation": 1.0,
        "train.stretch": 1.0,
        "train.noise": 0.25,
        "train.channel_dropout": 0.0,
        "train.drift": 0.0,
        "inference.snippet_weight": 0.0,
    },
}
"""By version: each setting whose default it changed in a recipe, with the earlier default."""


def get_earlier_defaults(version: int) -> dict[str, Any]:
    """Return the defaults of `version` for the settings that later versions added or changed."""
    defaults: dict[str, Any] = {}
    for later_version in range(FORMAT_VERSION, version, -1):
        defaults |= ADDED_SETTINGS[later_version] | CHANGED_DEFAULTS[later_version]
    return defaults


def migrate_document(document: dict[str, Any], version: int) -> None:
    """Upgrade config.json, model.json or videos.json from `version` to `FORMAT_VERSION`, in place."""
    config = document.get("config")
    for later_version in range(version + 1, FORMAT_VERSION + 1):
        for key, value in ADDED_SETTINGS[later_version].items():
            section, name = key.split(".")
            if isinstance(config, dict) and isinstance(config.setdefault(section, {}), dict):
                config[section].setdefault(name, value)
    if version == 1 and "classes" in document:
        document.setdefault("class_groups", [])
        document.setdefault("class_orders", [])
    if version == 1 and "data" in document:
        document["initial_version"] = 1
    document["version"] = FORMAT_VERSION
