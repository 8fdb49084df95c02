"""What one hospital does and keeps during a study, as plain Python with no NVFlare."""
