"""What plain classification and few-shot data both read: labelled pictures, and Meta-Dataset's records."""
