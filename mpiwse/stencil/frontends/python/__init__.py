"""The Python front end: a function written in numpy's notation, traced once into the IR."""
