"""The one reader of tables, labels and times."""
