# SRPO: failures are ranked by how alike they are to the batch's successes, to the policy's eyes.
_target_: vla.critics.latent.SelfReferential
