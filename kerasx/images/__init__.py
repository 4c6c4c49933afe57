"""SSIM, pixel losses, errors between resolutions, and attention over feature maps."""
