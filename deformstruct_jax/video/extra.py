"""Imports the packages of the optional `video` extra."""

from functools import partial

from deformstruct_jax.core.extras import import_extra_module

import_optional_module = partial(import_extra_module, extra="video")
