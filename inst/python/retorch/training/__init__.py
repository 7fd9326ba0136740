"""pt_fit(), predict() and data sets: a typed configuration goes in, and a typed result comes out."""
