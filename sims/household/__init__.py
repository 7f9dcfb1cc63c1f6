"""The household suite: generated scenes of everyday objects, and generated instructions."""
