"""Modules: operators, their convolutions, the training loss, the prior and the network."""
