"""Growth in array-API code, and what every engine shares."""
