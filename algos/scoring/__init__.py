"""`hone score`: a reward critic applied to a video or a dataset."""
