"""The engine behind the `ge` package. Its names are private: use `ge`."""
