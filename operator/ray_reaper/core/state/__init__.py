"""What a policy knows over time: one document, with one record for each cluster."""
