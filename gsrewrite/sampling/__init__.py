"""What every sampler reduces to, its formula, and the forms that compute it."""
