"""Real agent programs behind Palisade, driven by a scripted model."""
