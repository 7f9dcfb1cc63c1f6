# For a Ray cluster that exists already, with the same Hone installed on every node:
#
#     ray job submit --address http://HEAD:8265 --runtime-env deploy/runtime_env.yaml \
#         -- hone train-sim cluster=hybrid out=/shared/runs/mine
env_vars:
  # `ray job stop` would kill the driver after 3 s, which may be before it has saved.
  RAY_JOB_STOP_WAIT_TIME_S: "180"
  # After `hone prefetch`, for nodes with no network:
  # HF_HOME: /shared/huggingface
  # HF_HUB_OFFLINE: "1"
