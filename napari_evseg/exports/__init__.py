"""Files for other programs and for people."""
