"""An op's definition: its decorators, inference, samples, independent dimensions and kernels."""
