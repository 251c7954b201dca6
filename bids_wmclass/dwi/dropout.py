"""Slices that lost signal because the head moved during their diffusion encoding."""

import numpy as np

from bids_wmclass.compute import Array, thread_map
from bids_wmclass.dwi.loglinear import anisotropy_terms, predict_signal
from bids_wmclass.dwi.motion import Motion
from bids_wmclass.dwi.motion.estimate import FINE_MM
from bids_wmclass.dwi.motion.level import Level
from bids_wmclass.dwi.series import Series
from bids_wmclass.dwi.voxels import mapped, values_in, voxels_of, within
from bids_wmclass.spatial import Image, sample
from bids_wmclass.spatial.cubic import Spline

MIN_LOSS = 0.1
MIN_DEVIATIONS = 4.0
_MIN_AREA_MM2 = 1000.0
_MIN_VOLUMES = 3
# How much more a slice's brightness may depend on direction than it scatters, per harmonic, as a variance.
_ANISOTROPY_PRIOR = 2.0
_BLANK_RATIO = 0.6
_PREDICTORS = 30


def _log_brightness(series: Series, motion: Motion, level: Level, volumes: Array) -> tuple[Array, Array]:
    """Each acquired slice against the same tissue in the shell's median, and its area of brain: (volumes, slices)."""
    transforms = motion.transforms
    aligned, _ = level.aligned(volumes, transforms)
    median = np.median(aligned, axis=0)
    # Tissue that looks the same from every direction is the better witness.
    spread = np.square(np.median(np.abs(aligned - median), axis=0))
    brain = values_in(level.brain.data, level.region)
    weights = brain * median / (spread + np.median(spread[brain]) + 1e-6 * np.mean(median) ** 2 + 1e-30)
    expected, weight = Spline.through(level.image(median)), Spline.near(level.image(weights / weights.max()))

    # Within a slice, pixels 3 mm apart are plenty.
    strides = [
        1 if axis == series.slice_axis else max(round(3 / mm), 1) for axis, mm in enumerate(series.image.spacing)
    ]
    sparse = tuple(slice(None, None, stride) for stride in strides)
    inside = series.mask.data[sparse]
    voxels = voxels_of(inside) * np.array(strides, dtype=np.float32)[:, None]
    slices, count = voxels[series.slice_axis].astype(int), inside.shape[series.slice_axis]
    pixel = np.delete(series.image.spacing * strides, series.slice_axis).prod()

    def measure(index: int) -> tuple[Array, Array]:
        places = mapped(np.linalg.inv(transforms[index] @ level.grid.affine) @ series.image.affine, voxels)
        trust = weight.at(places) * within(level.grid.shape, places)
        observed = np.bincount(slices, trust * values_in(series.image.data[(*sparse, index)], inside), count)
        predicted = np.bincount(slices, trust * expected.at(places), count)
        ratio = np.divide(observed, predicted, out=np.ones(count), where=predicted > 0)
        return np.log(np.maximum(ratio, 0.01)), pixel * np.bincount(slices, trust > 0.05 * trust.mean(), count)

    logs, areas = zip(*thread_map(measure, volumes), strict=True)
    return np.array(logs), np.array(areas)


def _left_out_residuals(values: Array, covariance: Array) -> tuple[Array, Array]:
    """Each value less its prediction from the others, and that difference's relative standard deviation."""
    precision = np.linalg.inv(covariance)
    return precision @ values / np.diag(precision), np.diag(precision) ** -0.5


def _outliers(logs: Array, areas: Array, terms: Array) -> Array:
    judged = np.median(areas, axis=0) >= _MIN_AREA_MM2
    found = np.zeros(logs.shape, dtype=bool)
    if not judged.any():
        return found
    # The upper part of a volume's slices gives its own gain, even when many are dark.
    gains = np.percentile(logs[:, judged], 70, axis=1)
    blank = gains < np.log(_BLANK_RATIO)
    found[blank] = True
    logs = logs - gains[:, None]
    covariance = np.eye(len(logs)) + _ANISOTROPY_PRIOR * terms @ terms.T + 100
    noise = np.sqrt(areas.max() / np.maximum(areas, 1))

    def residuals(kept: Array, index: int) -> tuple[Array, Array]:
        differences, spread = _left_out_residuals(logs[kept, index], covariance[np.ix_(kept, kept)])
        return differences, differences / (spread * noise[kept, index])

    def mark(scale: float) -> float:
        """Marks the worst volume of a slice until none stands out. Returns the scatter of those left."""
        scores = []
        for index in np.flatnonzero(judged):
            kept = np.flatnonzero(~blank & (areas[:, index] >= _MIN_AREA_MM2 / 2))
            found[~blank, index] = False
            while len(kept) >= max(_MIN_VOLUMES, len(logs) // 2):
                differences, score = residuals(kept, index)
                worst = score.argmin()
                if differences[worst] > np.log(1 - MIN_LOSS) or score[worst] > -MIN_DEVIATIONS * scale:
                    scores.append(score)
                    break
                found[kept[worst], index] = True
                kept = np.delete(kept, worst)
        return 1.4826 * float(np.median(np.abs(np.concatenate(scores)))) if scores else 0.0

    mark(mark(0.0))
    return found


def find_dropout(series: Series, motion: Motion) -> Array:
    """Boolean (volumes, slices): darker than the other volumes predict, by a tenth and by four deviations."""
    found = np.zeros((len(series.gradients), series.mask.data.shape[series.slice_axis]), dtype=bool)
    level = Level.of(series, FINE_MM, motion.transforms)
    for volumes in series.gradients.groups():
        if len(volumes) >= _MIN_VOLUMES:
            terms = anisotropy_terms(motion.rotate(series.gradients)[volumes])
            found[volumes] = _outliers(*_log_brightness(series, motion, level, volumes), terms)
    return found


def replace_dropout(series: Series, motion: Motion, dropout: Array) -> None:
    """Overwrite the brain's box in those slices with what the nearest directions of their shell predict."""
    image = series.image.crop(series.box)
    dropout = dropout[:, series.box[series.slice_axis]]
    gradients = motion.rotate(series.gradients)
    to_voxels = np.linalg.inv(image.affine) @ motion.transforms

    def prediction(index: int, shell: Array) -> tuple[Array, Array]:
        lost = np.zeros(image.grid.shape, dtype=bool)
        np.moveaxis(lost, series.slice_axis, 0)[dropout[index]] = True
        others = shell[shell != index]
        others = others[np.argsort(-np.abs(gradients.vectors[others] @ gradients.vectors[index]))[:_PREDICTORS]]
        voxels = voxels_of(lost)
        signal = np.zeros((1 + len(others), voxels.shape[1]), dtype=np.float32)
        usable = np.zeros(signal.shape, dtype=bool)
        for row, other in enumerate(others, start=1):
            places = mapped(to_voxels[other] @ np.linalg.inv(to_voxels[index]), voxels)
            signal[row] = sample(Image(image.data[..., other].T, np.eye(4)), places[::-1].T, fill=None)
            spoiled = np.interp(places[series.slice_axis], np.arange(dropout.shape[1]), dropout[other])
            usable[row] = spoiled < 0.1
        usable[1:, ~usable.any(axis=0)] = True
        return lost, predict_signal(signal, usable, gradients[np.append(index, others)])[0]

    jobs = [(index, shell) for shell in gradients.groups() for index in shell if dropout[index].any()]
    for (index, _), (lost, values) in zip(jobs, thread_map(lambda job: prediction(*job), jobs), strict=True):
        image.data[..., index].T[lost.T] = values
