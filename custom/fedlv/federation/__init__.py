"""Everything that touches NVFlare: components, job staging and launching."""
