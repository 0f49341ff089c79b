"""What is being checked: its layout, its native files, its Python packages."""
