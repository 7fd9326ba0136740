"""The members and elements of Python objects, and those that R keeps."""
