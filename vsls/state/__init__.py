"""What a chain keeps on disk."""
