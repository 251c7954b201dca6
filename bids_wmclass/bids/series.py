"""An echo-planar series on disk: its header, gradients and acquisition metadata."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bids_wmclass.bids.dataset import Dataset
from bids_wmclass.bids.gradient_files import read_bvalues, read_fsl_gradients, read_mrtrix_gradients
from bids_wmclass.bids.headers import Header, read_header
from bids_wmclass.bids.images import read_image
from bids_wmclass.bids.names import with_extension
from bids_wmclass.compute import Array
from bids_wmclass.dwi.gradients import Gradients
from bids_wmclass.dwi.scan import Epi, PhaseEncoding, Run
from bids_wmclass.errors import DataError
from bids_wmclass.spatial import Image

_AXES = ("i", "j", "k")
_DIRECTIONS = (*_AXES, "i-", "j-", "k-")
# At b = 500 a brain keeps at most about 70% of its signal.
_CLEARLY_WEIGHTED = 500
_DIMMEST_B0 = 0.6


@dataclass(frozen=True, eq=False)
class SeriesFile:
    header: Header
    gradients: Gradients
    metadata: dict[str, Any]
    phase_encoding: PhaseEncoding | None
    slice_axis: int | None

    @property
    def path(self) -> Path:
        return self.header.path

    @property
    def partial_fourier(self) -> bool:
        fraction = self.metadata.get("PartialFourier")
        return (
            fraction < 1 if isinstance(fraction, int | float) else self.metadata.get("PartialFourierEnabled") == "YES"
        )

    @property
    def polarity(self) -> Array | None:
        """The phase-encoding direction in the world, where its sign is known."""
        if not (self.phase_encoding and self.phase_encoding.sign):
            return None
        axis = self.header.affine[:3, self.phase_encoding.axis]
        return self.phase_encoding.sign * axis / np.linalg.norm(axis)

    def opposes(self, other: "SeriesFile") -> bool:
        mine, theirs = self.polarity, other.polarity
        return mine is not None and theirs is not None and float(mine @ theirs) < -0.5


def metadata_error(path: Path, cause: str) -> DataError:
    return DataError(f"The metadata of {path} {cause}. Correct its JSON sidecar.")


def seconds(path: Path, metadata: dict[str, Any], key: str, longest: float) -> float | None:
    value = metadata.get(key)
    if value is not None and not (isinstance(value, int | float) and 0 < value <= longest):
        raise metadata_error(path, f"gives {key} as {value!r}, not a number of seconds above 0 and up to {longest}")
    return value


def _direction(path: Path, metadata: dict[str, Any], key: str) -> str | None:
    value = metadata.get(key)
    if value is not None and value not in _DIRECTIONS:
        raise metadata_error(path, f"gives {key} as {value!r}, not one of {', '.join(_DIRECTIONS)}")
    return value


def _readout_time(header: Header, metadata: dict[str, Any], axis: int) -> float | None:
    for prefix in ("", "Estimated"):
        if total := seconds(header.path, metadata, f"{prefix}TotalReadoutTime", longest=1):
            return total
        if spacing := seconds(header.path, metadata, f"{prefix}EffectiveEchoSpacing", longest=0.01):
            return spacing * (header.shape[axis] - 1)
    return None


def _encodings(header: Header, metadata: dict[str, Any]) -> tuple[PhaseEncoding | None, int | None]:
    keys = ("PhaseEncodingDirection", "PhaseEncodingAxis", "SliceEncodingDirection")
    direction, axis_only, slices = (_direction(header.path, metadata, key) for key in keys)
    slice_axis = _AXES.index(slices[0]) if slices else header.slice_axis
    if not (named := direction or axis_only):
        return None, slice_axis
    if axis_only and axis_only[0] != named[0]:
        raise metadata_error(header.path, f"gives PhaseEncodingDirection {direction} but PhaseEncodingAxis {axis_only}")
    if slices and slices[0] == named[0]:
        raise metadata_error(header.path, f"puts both the slices and the phase encoding along {named[0]}")
    axis = _AXES.index(named[0])
    sign = (-1 if direction.endswith("-") else 1) if direction else None
    # Tools that reorient an image often leave the header's slice axis behind.
    return PhaseEncoding(axis, sign, _readout_time(header, metadata, axis)), None if slice_axis == axis else slice_axis


def _gradients(dataset: Dataset, header: Header, required: bool) -> Gradients:
    path = header.path
    # QSIPrep's bvec files have been seen in another convention; its MRtrix table has only one.
    if dataset.is_preprocessed and (table := with_extension(path, ".b")).exists():
        return read_mrtrix_gradients(table, header.volumes)
    bval, bvec = dataset.inherited(path, ".bval"), dataset.inherited(path, ".bvec")
    if not required:
        bvals = read_bvalues(bval[-1], header.volumes) if bval else np.zeros(header.volumes)
        return Gradients(bvals, np.zeros((header.volumes, 3)))
    if not (bval and bvec):
        missing = with_extension(path, ".bvec" if bval else ".bval").name
        raise DataError(f"{path} has no gradient table. Put {missing} beside it, or one to inherit in a folder above.")
    if header.volumes == 1 and len(bval[-1].read_bytes().split()) > 1:
        raise DataError(
            f"{path} is a single 3D volume, but {bval[-1].name} lists more. Convert the whole series again."
        )
    return read_fsl_gradients(bval[-1], bvec[-1], header.affine, header.volumes)


def read_series(dataset: Dataset, path: Path, *, needs_gradients: bool = True) -> SeriesFile:
    header, metadata = read_header(path), dataset.metadata(path)
    phase_encoding, slice_axis = (None, None) if dataset.is_preprocessed else _encodings(header, metadata)
    return SeriesFile(header, _gradients(dataset, header, needs_gradients), metadata, phase_encoding, slice_axis)


def read_magnitudes(path: Path) -> Image:
    """Four axes, with NaN, infinite and negative values as zero."""
    image = read_image(path)
    data = np.require(image.data.reshape(*image.grid.shape, -1, order="F"), requirements="W")
    for volume in np.moveaxis(data, 3, 0):
        volume[~(np.isfinite(volume) & (volume > 0))] = 0
    if not data.any():
        raise DataError(f"{path} holds no signal: every voxel is zero or missing. Convert it again.")
    return image.with_data(data)


def _check_brightness(path: Path, image: Image, gradients: Gradients) -> None:
    """A b-value table of the right length can still belong to another series."""
    sparse = image.data[::2, ::2, ::2]
    mean = sparse.mean(axis=3)
    signal = sparse[mean > mean.mean() / 2].mean(axis=0)
    b0s, weighted = signal[gradients.is_b0], signal[gradients.bvals >= _CLEARLY_WEIGHTED]
    if b0s.size and (b0s.min() < _DIMMEST_B0 * b0s.max() or b0s.min() <= weighted.max(initial=0)):
        dimmest = np.flatnonzero(gradients.is_b0)[b0s.argmin()]
        raise DataError(
            f"{path} disagrees with its b-values: volume {dimmest} (counted from 0) is listed as a b0, but volume "
            f"{signal.argmax()} is brighter by far or though it is weighted. Check the bval file's order."
        )


def load_run(series: SeriesFile) -> Run:
    image, gradients = read_magnitudes(series.path), series.gradients
    if gradients.is_trace.any():
        kept = ~gradients.is_trace
        image, gradients = image.with_data(image.data.T[kept].T), gradients[kept]
    _check_brightness(series.path, image, gradients)
    return Run(series.path.name, image, gradients, series.phase_encoding, series.slice_axis, series.partial_fourier)


def load_epi(series: SeriesFile) -> Epi:
    image = read_magnitudes(series.path)
    return Epi(image.with_data(image.data[..., series.gradients.is_b0].mean(axis=3)), series.phase_encoding)
