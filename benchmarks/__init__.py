"""The benchmark behind `make bench`: Wicket and its peers, each on one core, under the same checked load."""
