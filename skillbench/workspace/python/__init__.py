"""Python projects: what they declare, and environments that fit their date."""
