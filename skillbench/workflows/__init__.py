"""What joins the parts: what each command does, where that spans layers."""
