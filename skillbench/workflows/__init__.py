"""What joins the parts: mining, the demo, and showing tasks and trials."""
