"""A report as text, Markdown, a page, a workbook, CSV, JSON or a DataFrame."""
