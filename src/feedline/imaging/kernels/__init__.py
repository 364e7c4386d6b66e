"""The compiled kernels that resize, recolour, stack and warp. Importing one compiles it, unless it is cached."""

BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)
"""The changes that `color_jitter` makes. They are defined here so that importing them compiles nothing."""
