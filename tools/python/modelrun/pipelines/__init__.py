"""Text, images and sound in and out of the packages that convert_pretrained() makes. Nothing here imports torch."""
