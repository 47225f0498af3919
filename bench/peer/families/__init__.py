"""The PyTorch side of the twins. Each module has a file of the same name in ../../twins/."""
