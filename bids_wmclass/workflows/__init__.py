"""The Nipype graphs and the stages that they run."""
