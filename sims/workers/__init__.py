"""Single environments in worker processes, as one batched Env. Workers import this package too."""
