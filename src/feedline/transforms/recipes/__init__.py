"""A torchvision or timm transform, split into leading stages that run on our kernels and a rest that runs as written.

Importing this package imports none of Numba, torch, torchvision and Pillow.
"""

from feedline.transforms.recipes.recipe import Recipe
from feedline.transforms.recipes.recognition import recognized

__all__ = ["Recipe", "recognized"]
