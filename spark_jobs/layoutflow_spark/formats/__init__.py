"""What each table format needs Spark for."""
