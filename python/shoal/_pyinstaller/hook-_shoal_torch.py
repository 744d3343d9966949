"""An app gets PyTorch only if it imports that itself."""

excludedimports = ["torch"]
