"""The `fedlv` command."""
