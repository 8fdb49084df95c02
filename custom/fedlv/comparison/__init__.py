"""Running several methods on the same splits, and tabulating them."""
