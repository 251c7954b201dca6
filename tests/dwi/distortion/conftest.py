from dataclasses import dataclass, replace

import numpy as np
import pytest

from bids_wmclass.bids.simulated import embedded_phantom
from bids_wmclass.dwi.gradients import Gradients
from bids_wmclass.dwi.mask import mean_images
from bids_wmclass.dwi.scan import Epi, FieldMap, PhaseEncoding
from bids_wmclass.simulate.head import make_head, susceptibility_field
from bids_wmclass.simulate.scanner import Scan, centred_grid, rigid
from bids_wmclass.simulate.settings import Protocol
from bids_wmclass.spatial import resample


@dataclass
class Case:
    scan: Scan
    epi: Epi

    @property
    def mask(self):
        return self.scan.mask

    def stating(self, **encoding):
        return replace(self.epi, phase_encoding=replace(self.epi.phase_encoding, **encoding))

    def error_mm(self, shift):
        """But for a constant, which only moves the image."""
        return np.std((shift.data - self.scan.shift.data)[self.mask.data]) * shift.spacing[self.epi.phase_encoding.axis]


@pytest.fixture(scope="session")
def acquire():
    """A distorted scan of one head. Uncorrected, its error is about 1.7 mm."""
    head, hz = make_head(embedded_phantom(), seed=5), susceptibility_field(seed=5)
    coarse = Protocol((46, 56, 42), (4.0, 4.0, 4.0), shells=((1000.0, 6),), snr=40.0)

    def make(turn=(0, 0, 0), move=(0, 0, 0), strength=1.0, seed=0, **options):
        protocol = replace(coarse, **options)
        scan = Scan(head, protocol, rigid(turn, move), field_hz=hz.with_data(strength * hz.data), seed=seed)
        b0, weighted = mean_images(scan.image, Gradients(scan.bvals, scan.vectors))
        encoding = PhaseEncoding(protocol.phase_axis, protocol.phase_sign, protocol.readout_time)
        return Case(scan, Epi(b0, encoding, weighted))

    return make


@pytest.fixture(scope="session")
def up(acquire):
    return acquire()


@pytest.fixture(scope="session")
def down(acquire):
    return acquire(turn=(2, -1, 3), move=(2, 2, -1), phase_sign=-1, seed=1)


@pytest.fixture(scope="session")
def fieldmap(up):
    """Taken in another head position, off-centre in frequency, and wrapped several times."""
    grid, to_head = centred_grid((52, 62, 48), (3.5, 3.5, 3.5)), np.linalg.inv(rigid([-3, 2, 2], [1, -3, 2]))
    head, rng, wrap_hz = up.scan.head, np.random.default_rng(0), 70.0
    magnitude = resample(head.tissues.with_data(head.tissues.data @ np.float32([80, 100, 70, 60])), grid, to_head)
    phase = 2 * np.pi * (resample(up.scan.field_hz, grid, to_head).data + 30) / wrap_hz
    signal = magnitude.data * np.exp(1j * phase) + rng.normal(0, 3, (*grid.shape, 2)) @ [1, 1j]
    hz = np.angle(signal) / (2 * np.pi) * wrap_hz
    return FieldMap(magnitude.with_data(hz), magnitude.with_data(np.abs(signal)), wrap_hz)
