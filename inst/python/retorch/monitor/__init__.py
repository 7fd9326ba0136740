"""Whether the GPU is being used: sampling and profiling."""
