"""What is done with a twin and a robot's episodes: replay, identification, widening, failures."""
