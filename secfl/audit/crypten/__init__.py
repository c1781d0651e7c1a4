"""The cross-check against CrypTen, which only child processes ever import."""
