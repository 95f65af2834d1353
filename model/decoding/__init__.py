"""CTC decoding: from per-frame class probabilities to a text and its confidence."""
