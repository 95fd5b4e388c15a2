"""Users' corpora: their layouts, checks and splits."""
