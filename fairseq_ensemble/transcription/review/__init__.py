"""`--format html`: one offline page on which a person checks a transcript against its sound, and corrects it."""
