"""Files: pt_save(), pt_load(), and the stored form of a fit."""
