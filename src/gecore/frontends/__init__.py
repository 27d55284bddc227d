"""Front ends. Foreign formats end here."""
