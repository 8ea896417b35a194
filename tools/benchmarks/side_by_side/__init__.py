"""Runs gpuprof, other profilers and the floor on the same work. compare.py is the command."""
