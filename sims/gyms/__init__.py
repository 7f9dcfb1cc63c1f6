"""Gymnasium environments, in worker processes. Workers import this package too."""
