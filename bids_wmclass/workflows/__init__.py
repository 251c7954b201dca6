"""The Nipype graphs and the stages that they run."""

import os

# Nipype asks a server for its latest version unless these are set before it is imported.
os.environ.update(NIPYPE_NO_ET="1", NO_ET="1")
