"""Teaching critics, and finding out how far to trust them."""
