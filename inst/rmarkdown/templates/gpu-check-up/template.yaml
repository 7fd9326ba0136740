name: GPU check-up
description: Whether PyTorch can use this machine's GPU, what to do if not, and how fast it is.
create_dir: false
