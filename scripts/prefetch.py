"""Download the pretrained files that train-sim will need, for nodes that have no network.

    hone prefetch experiment=pi05_flow_sde_libero
    hone prefetch -m policy=pi0,pi05

It takes train-sim's arguments, and needs no GPU. The files go to Hugging Face's cache, which the
environment variable HF_HOME places. On the nodes, set it to the same folder, and HF_HUB_OFFLINE=1.
It exits with 1 if the simulator still lacks something, and says what to run.
"""

if __name__ == "__main__":
    import _clone

    _clone.run("prefetch")

from collections.abc import Sequence

from huggingface_hub import constants

from algos.tracking.progress import say
from vla import checkpoint
from vla.files import to_json
from vla.policy import PolicyConfig

from . import train_sim


def main(arguments: Sequence[str]) -> int:
    line, sweeps = train_sim.parse(arguments)
    if line.help:
        print(__doc__)
        return 0
    line.values.pop("member", None)
    configs = train_sim.plan(line)[2] if sweeps else [train_sim.configure(line)]
    policies: list[PolicyConfig] = []
    for config in configs:
        source = config.checkpoint
        policy = checkpoint.read(source, tensors=False).config if source else config.policy
        policies += [policy] * (policy not in policies)
    places = [policy.fetch() for policy in policies]
    places += [config.encoder.fetch() for config in configs if config.encoder]
    places += [config.reward.fetch() for config in configs]
    for training in (config.critic_training for config in configs):
        places += [own.fetch() for own in (training.backbone, training.teacher) if own]
    fetched = list(dict.fromkeys(place for own in places for place in own))
    missing = list(dict.fromkeys(lack for config in configs for lack in config.sim.missing_setup()))
    for note in filter(None, [*missing, *{config.sim.download_note for config in configs}]):
        say(note)
    print(to_json({"cache": constants.HF_HUB_CACHE, "fetched": fetched, "missing": missing}))
    return int(bool(missing))
