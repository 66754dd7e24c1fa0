"""Settings for well-known servers, which ship with Wicket as data and apply themselves."""
