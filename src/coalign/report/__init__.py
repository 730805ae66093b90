"""Results to one self-contained HTML page. Users' text appears only in the page, escaped, never in a picture."""
