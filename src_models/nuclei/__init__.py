"""The nucleus detector: its network, its weights and its card."""

from pathlib import Path

WEIGHTS = Path(__file__).with_name("weights.safetensors")
MPP = 0.5
"""The microns per pixel at which it looks."""
