"""Log normalization, and the autocorrelation time of Markov chains."""
