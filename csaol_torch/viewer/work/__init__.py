"""What the panels compute, on plain arrays. Nothing here touches Qt or a layer."""
