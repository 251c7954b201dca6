"""Head motion and eddy currents."""

from bids_wmclass.dwi.motion.estimate import estimate_motion, refine_motion
from bids_wmclass.dwi.motion.model import Motion

__all__ = ["Motion", "estimate_motion", "refine_motion"]
