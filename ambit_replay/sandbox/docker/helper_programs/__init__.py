"""Code that runs in helper containers, which get its source and have only the standard library."""
