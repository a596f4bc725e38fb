"""The main job without Beam: which files to read, and what each adds to the output."""
