"""The sprite encoder: an additive autoencoder for rendered scenes and fixed cameras, trained from pixels."""
