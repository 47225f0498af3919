"""The PyTorch side of the twins in ../../twins/: a module for each family, with its `Model`."""
