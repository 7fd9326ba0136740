"""The one graph behind pt_compile(), the derivatives, compile = TRUE and pt_export(). CONTRIBUTING.md has its path."""
