"""Users' files to arrays, and tables back to files. Bad input raises a one-line ValueError that names the file."""
