"""pt_export(): fits and modules as files that run without R."""
