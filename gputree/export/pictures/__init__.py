"""Trees and gains as pictures: Graphviz, HTML and Matplotlib."""
