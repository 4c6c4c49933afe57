"""Cross-entropy, overlap losses, count metrics, ranking and calibration."""
