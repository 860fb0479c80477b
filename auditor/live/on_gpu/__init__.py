"""The load's tests as they run in a worker, through the driver's own libcuda.

The worker is a script, and imports this package by its bare name. So it imports nothing else of ours.
"""
