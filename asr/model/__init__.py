"""A trained model: its directory, and the decoding and alignment that it does."""
