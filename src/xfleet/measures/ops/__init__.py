"""From events to ops: which op each is, when it ran, and what it costs."""
