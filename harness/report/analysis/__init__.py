"""From records to points, figures and tables, before any format."""
