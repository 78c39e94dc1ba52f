"""From labelled slides to a patch folder."""
