"""Features from the pose tracks of DeepLabCut and SLEAP."""

from deformstruct_jax.features.pose.extractor import PoseExtractor

__all__ = ["PoseExtractor"]
