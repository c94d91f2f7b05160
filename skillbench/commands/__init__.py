"""What each command does. Each is a function of the public API that joins the parts below it."""
