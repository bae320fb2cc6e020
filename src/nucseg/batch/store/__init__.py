"""What an output directory stores besides results: its manifest, settings, lock and checkpoints."""
