"""The coordinator's side of a study, with no torch and no NVFlare."""
