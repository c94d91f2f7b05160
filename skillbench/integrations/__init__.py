"""Other tools' formats, editors and clusters. The core imports none of these."""
