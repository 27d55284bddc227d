"""The .om format and the binding of the C runtime. Nothing here imports the compiler."""
