"""pt_lift(): plain R code on tensors.

R keeps each value's names and type. Here every value is a float of one dtype, so that a logical can be NA too.
"""
