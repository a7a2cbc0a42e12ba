"""Task-based image quality from repeated images: noise, resolution and detectability."""
