"""Training reward critics, and evaluating them."""
