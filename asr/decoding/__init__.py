"""What is done with a model: transcription and alignment."""
