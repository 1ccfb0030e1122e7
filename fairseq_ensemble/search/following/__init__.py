"""Members with other tokens than the search's, which score its candidates as text. docs/searches.md has the method."""
