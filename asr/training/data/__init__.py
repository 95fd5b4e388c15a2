"""From aligned utterances to padded, augmented batches."""
