"""Staging jobs, and starting them in the simulator or a deployment."""
