"""Back ends: each turns IR into something that runs."""
