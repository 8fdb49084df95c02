"""From a cine, an ED and ES pair or one frame to its mask, with no label."""
