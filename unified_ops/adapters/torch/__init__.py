"""Each op as a `torch.library` op."""
