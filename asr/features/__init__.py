"""From samples to the numbers that the models see."""
