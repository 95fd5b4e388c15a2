"""The HMMs: phones and their tree, graphs, the search, GMMs, and Kaldi's files."""
