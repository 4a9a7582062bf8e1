"""Few-shot images and embeddings."""
