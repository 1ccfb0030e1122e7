"""Recordings of any length: finding their speech, cutting it up, timing its words, and writing subtitles."""
