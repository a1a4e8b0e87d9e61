"""The use cases, once each, for the assets, the API and the command line alike."""
