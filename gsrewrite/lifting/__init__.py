"""Recognise bilinear and trilinear samplers that were written out with gathers."""
