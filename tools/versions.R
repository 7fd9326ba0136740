# Prints the versions that the tests run on.
cat(sprintf(
  "R %s, reticulate %s, Python %s, torch %s\n", getRversion(), getNamespaceVersion("reticulate"),
  reticulate::import("platform")$python_version(), reticulate::import("importlib.metadata")$version("torch")
))
