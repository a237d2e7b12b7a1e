"""Results for readers: terminal, JSON, JUnit, Markdown and HTML."""
