"""The segmentation methods: one package each, which implements `Method` and imports no other method."""
