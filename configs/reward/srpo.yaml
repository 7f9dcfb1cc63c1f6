# SRPO: failures are ranked by similarity to the batch's successes, in the policy's features.
_target_: vla.critics.latent.SelfReferential
