"""Reading the requests and responses of each model API."""
