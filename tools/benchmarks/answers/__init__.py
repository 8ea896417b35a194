"""Measures whether the predictions and the advice are right."""
