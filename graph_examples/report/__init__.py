"""Results as text, HTML and JUnit."""
