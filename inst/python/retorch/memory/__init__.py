"""Frees the tensors that R no longer holds, whose size R's collector cannot see."""
