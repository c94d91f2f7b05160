"""The baseline, the gate that holds a run to it, and the forms that its answer takes."""
