"""The clients as the servers see them: requests, sums, who counts, and the record of it all."""
