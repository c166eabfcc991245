"""What a person can look at: dumps, explanations, the IR and exported models."""
