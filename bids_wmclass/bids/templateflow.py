"""Finding a template or an atlas in TemplateFlow by name."""

import re
from pathlib import Path
from typing import Any

from bids_wmclass.bids.names import filename_entities
from bids_wmclass.errors import NoInputError, UsageError
from bids_wmclass.wording import listed

NAME = re.compile(r"[A-Za-z0-9]+(-[A-Za-z0-9]+)?(_[a-z]+-[A-Za-z0-9]+)*")
"""A label, then any entities that narrow it down, as in `Schaefer2018_desc-100Parcels7Networks`."""

_IMAGES = [".nii.gz", ".nii"]
_QUERY_NAMES = {"atlas": "atlas", "seg": "segmentation", "desc": "desc", "scale": "scale", "res": "resolution"}
_ONE_WORLD = "MNI152NLin2009"
"""The releases a, b and c of this template have the same coordinates."""


def _client() -> Any:
    # The import creates TemplateFlow's home folder.
    from templateflow import TemplateFlowClient

    return TemplateFlowClient()


def _entities(name: str, first_key: str) -> dict[str, str]:
    return filename_entities(Path(name if "-" in name.split("_")[0] else f"{first_key}-{name}"))


def _variant(path: Path) -> dict[str, str]:
    return {key: value for key, value in filename_entities(path).items() if key != "res"}


def _spelled(entities: dict[str, str]) -> str:
    return "_".join(f"{key}-{value}" for key, value in entities.items())


def _choose(files: list[Path], wanted: dict[str, str], kind: str, home: Path) -> Path:
    """The finest resolution of the one variant that has the wanted entities."""
    matches = [path for path in files if wanted.items() <= filename_entities(path).items()]
    variants = sorted({_spelled(_variant(path)) for path in matches})
    if not variants:
        offered = sorted({_spelled(_variant(path)) for path in files})
        raise NoInputError(
            f"TemplateFlow ({home}) has no {kind} {_spelled(wanted)}. "
            f"Give the path of a NIfTI file{f', or one of {listed(offered)}' if offered else ''}."
        )
    if len(variants) > 1:
        raise UsageError(f"TemplateFlow has more than one {kind} {_spelled(wanted)}. Give one of {listed(variants)}.")
    return min(matches)


def _fetch(client: Any, path: Path) -> Path:
    """TemplateFlow lists every file from the start, as an empty placeholder or a dangling link."""
    if not (path.is_file() and path.stat().st_size):
        entities = filename_entities(path)
        stem, dot, extension = path.name.partition(".")
        query = {name: entities.get(key) for key, name in _QUERY_NAMES.items()}
        try:
            client.get(entities["tpl"], suffix=stem.rpartition("_")[2], extension=dot + extension, **query)
        except (OSError, RuntimeError) as error:
            raise NoInputError(
                f"{path} is an empty placeholder, and TemplateFlow could not download it ({type(error).__name__}). "
                "Fetch it on a machine with a network, and point TEMPLATEFLOW_HOME to that copy."
            ) from error
    return path


def find_template(name: str) -> Path:
    """A template's FA image."""
    client, wanted = _client(), _entities(name, "tpl")
    images = client.ls(wanted.get("tpl"), extension=_IMAGES)
    files = [path for path in images if re.search(r"_(FA|param-fa_dwimap)\.nii", path.name)]
    return _fetch(client, _choose(files, wanted, "FA template", client.cache.config.root))


def find_atlas(name: str, space: str) -> tuple[Path, Path | None]:
    """The labels of an atlas that lies in the template `space`, and their table if there is one."""
    client, wanted = _client(), _entities(name, "atlas")
    spaces = [other for other in client.templates() if other == space or _ONE_WORLD in other and _ONE_WORLD in space]
    if wanted.get("tpl", space) not in (space, *spaces):
        raise UsageError(
            f"The atlas {name} lies in {wanted['tpl']}, but scans are registered to {space}. "
            f"Choose an atlas in {space}, or give an FA template of {wanted['tpl']} with --template."
        )
    files = client.ls(spaces, suffix="dseg", extension=_IMAGES) if spaces else []
    own = [path for path in files if {"tpl": space, **wanted}.items() <= filename_entities(path).items()]
    image = _choose(own or files, wanted, "atlas", client.cache.config.root)
    entities = filename_entities(image)
    tables = [
        path
        for path in client.ls(entities["tpl"], suffix="dseg", extension=".tsv")
        if filename_entities(path).items() <= entities.items()
        and filename_entities(path).get("atlas") == entities.get("atlas")
    ]
    table = max(tables, key=lambda path: len(filename_entities(path)), default=None)
    return _fetch(client, image), _fetch(client, table) if table else None
