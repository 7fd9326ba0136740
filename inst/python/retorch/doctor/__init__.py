"""Why the GPU does not work: facts, then rules, then advice.

All but probe.py, proofs.py and provided.py runs on Python 3.8 with nothing installed, since it may be the Python that
is at fault.
"""
