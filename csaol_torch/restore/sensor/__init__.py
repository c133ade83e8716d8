"""What a detector adds to every picture: stripes, a fixed pattern, its dark level and its gains."""
