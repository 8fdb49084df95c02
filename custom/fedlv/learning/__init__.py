"""The network, its training and inference, and the model package."""
