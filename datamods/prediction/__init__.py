"""A trained model at work: on unlabelled inputs, and saved for serving."""
