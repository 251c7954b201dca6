"""FSL's bval and bvec files, and MRtrix's table."""

from pathlib import Path

import numpy as np

from bids_wmclass.bids.files import write_text
from bids_wmclass.bids.names import with_extension
from bids_wmclass.compute import Array
from bids_wmclass.dwi.gradients import B0_THRESHOLD, Gradients
from bids_wmclass.errors import DataError

_MAX_BYTES = 1_000_000
_MAX_BVALUE = 50_000
_UNIT_TOLERANCE = 0.1
_REMEDY = "Convert the series again, or correct the file."


def _read_numbers(path: Path) -> Array:
    if path.stat().st_size > _MAX_BYTES:
        raise DataError(f"{path} is over {_MAX_BYTES:,} bytes, so it is no gradient table. {_REMEDY}")
    try:
        lines = path.read_text(encoding="utf-8-sig").replace(",", " ").replace(";", " ").splitlines()
        rows = [[float(word) for word in words] for line in lines if (words := line.partition("#")[0].split())]
    except ValueError as error:
        raise DataError(f"{path} must hold only numbers, as plain UTF-8 text ({error}). {_REMEDY}") from error
    if len(lengths := {len(row) for row in rows}) != 1:
        cause = f"has rows of {' and '.join(map(str, sorted(lengths)))} numbers" if rows else "is empty"
        raise DataError(f"{path} {cause}. {_REMEDY}")
    return np.array(rows)


def _rows_per_volume(path: Path, columns: int, volumes: int) -> Array:
    table = _read_numbers(path)
    for candidate in (table, table.T) if columns == 4 else (table.T, table):
        if candidate.shape == (volumes, columns):
            return candidate
    raise DataError(
        f"{path} holds {table.shape[0]} x {table.shape[1]} numbers, but its image has {volumes} volumes, "
        f"which need {columns} x {volumes} (a comma separates numbers). {_REMEDY}"
    )


def _checked(bvals: Array, vectors: Array, bval_file: Path, bvec_file: Path) -> tuple[Array, Array]:
    if not np.all((bvals >= 0) & (bvals <= _MAX_BVALUE)):
        raise DataError(f"{bval_file} must hold b-values from 0 to {_MAX_BVALUE:,} s/mm². {_REMEDY}")
    vectors = np.where(np.isnan(vectors).any(axis=1, keepdims=True), 0, vectors)
    lengths = np.linalg.norm(vectors, axis=1)
    scaled = (bvals > B0_THRESHOLD) & (lengths > _UNIT_TOLERANCE) & (abs(lengths - 1) > _UNIT_TOLERANCE)
    if scaled.any():
        raise DataError(
            f"{bvec_file} has a vector of length {lengths[scaled][0]:.2f} for volume {scaled.argmax()}, so the true "
            "b-value is unclear. Write unit vectors, with each volume's own b-value in the bval file."
        )
    return bvals, np.where(lengths[:, None] > _UNIT_TOLERANCE, vectors, 0)


def read_fsl_gradients(bval: Path, bvec: Path, affine: Array, volumes: int) -> Gradients:
    bvals, vectors = _rows_per_volume(bval, 1, volumes)[:, 0], _rows_per_volume(bvec, 3, volumes)
    return Gradients.from_fsl(*_checked(bvals, vectors, bval, bvec), affine)


def read_bvalues(bval: Path, volumes: int) -> Array:
    return _rows_per_volume(bval, 1, volumes)[:, 0]


def read_mrtrix_gradients(path: Path, volumes: int) -> Gradients:
    """Rows of x, y, z in the world frame, then b."""
    table = _rows_per_volume(path, 4, volumes)
    return Gradients.from_world(*_checked(table[:, 3], table[:, :3], path, path))


def write_fsl_gradients(image: Path, gradients: Gradients, affine: Array) -> list[Path]:
    """The bval and bvec files beside `image`."""
    tables = {".bval": gradients.bvals[None], ".bvec": gradients.to_fsl(affine).T.round(8) + 0.0}
    for extension, table in tables.items():
        text = "".join(" ".join(f"{value:.8g}" for value in row) + "\n" for row in table)
        write_text(with_extension(image, extension), text)
    return [with_extension(image, extension) for extension in tables]
