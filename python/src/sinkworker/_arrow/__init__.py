"""Reads partitions as Arrow, in two passes: one finds the types of all rows, and the next converts them.

pyarrow's parser does the work. What it would refuse or round goes through Python's `json` instead, with the same result.
"""
