"""What input means: label forms, weights and masks, and the checks on them."""
