"""Reading a site: layouts, image geometry, checks, splits and phantoms. Never imports torch."""
