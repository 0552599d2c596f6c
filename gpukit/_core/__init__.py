"""What both backends share: dtypes, geometry and frozen problem records."""
