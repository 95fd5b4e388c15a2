"""Utterances, audio and transcripts, from every layout that users keep them in."""
