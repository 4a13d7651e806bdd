"""Sends the jobs of Datasets' `num_proc` to its workers without a copy of the weights for each.

A job is pickled as it would be without this package, except that the memory of its tensors and
arrays is left out. The worker finds that memory where a fork left it, or maps it from a file in
RAM. Either way it is copy-on-write. Whatever cannot be sent so goes as an ordinary pickle.
"""
